// The lookup and its gradient against the core's.
#include "cc/cuda/lookup.h"

#include <climits>
#include <numeric>

#include "cc/cuda/lookup_gradient.h"
#include "tests/cc/check.h"
#include "tests/cc/random_lookup.h"
#include "tests/cuda/device.h"

namespace bhe {
namespace {

using testing::Device;
using testing::RandomLookup;
using testing::Result;

struct Way {
  bool all_rows = false;
  bool deterministic = false;
  bool askew = false;
};

template <typename T>
Result<T> RunOnGpu(const RandomLookup<T>& test, Way way) {
  Device device(way.askew);
  const cuda::Stream& stream = device.stream();
  const cuda::Inputs<T> inputs = device.Put(test.inputs);
  T* const output = device.New<T>(test.upstream.size());
  cuda::Lookup(stream, test.plan, inputs, output);

  const auto rows = way.all_rows ? cuda::GradientRows::All(inputs.matrix_rows)
                                 : cuda::GradientRows::Read(
                                       stream, test.plan.scheme, inputs.keys);
  int64_t* const numbers = device.New<int64_t>(rows.size);
  rows.Write(stream, numbers);
  T* const gradient = device.New<T>(rows.size * inputs.width);
  cuda::LookupGradient(stream, test.plan, inputs, rows,
                       device.Put(test.upstream), way.deterministic, gradient);
  return {device.Get(output, test.upstream.size()),
          device.Get(numbers, rows.size),
          device.Get(gradient, rows.size * inputs.width)};
}

template <typename T>
std::vector<T> DenseGradient(const RandomLookup<T>& test,
                             const Result<T>& result) {
  const int64_t width = test.inputs.width;
  std::vector<T> dense(test.inputs.matrix_rows * width);
  for (size_t i = 0; i < result.rows.size(); ++i) {
    std::copy_n(&result.gradient[i * width], width,
                &dense[result.rows[i] * width]);
  }
  return dense;
}

// `how` chooses the way.
template <typename T>
void CheckAgainstCore(const RandomLookup<T>& test, int how) {
  const Way way{how % 2 == 0, how % 3 == 0, how % 7 == 0};
  Result<T> expected = test.Run(Isa::kPortable, 1);
  const Result<T> actual = RunOnGpu(test, way);
  CHECK(actual.output == expected.output);

  const std::vector<T> sums = DenseGradient(test, expected);
  if (way.all_rows) expected.rows.resize(test.inputs.matrix_rows);
  way.all_rows ? std::iota(expected.rows.begin(), expected.rows.end(), 0)
               : std::sort(expected.rows.begin(), expected.rows.end());
  CHECK(actual.rows == expected.rows);
  CHECK(std::equal(sums.begin(), sums.end(),
                   DenseGradient(test, actual).begin(), [](T sum, T other) {
                     return std::abs(sum - other) <=
                            (sizeof(T) == 4 ? 2e-4 : 1e-11) * sum;
                   }));
}

// Bags of `size` keys each, with no splits; keys left over are dropped.
template <typename T>
void UseEvenBags(RandomLookup<T>& test, int64_t size) {
  if (!test.plan.pooled()) test.plan.combiner = Combiner::kMean;
  test.inputs.bags = {test.inputs.keys.count / size, nullptr, size};
  test.inputs.keys.count = test.inputs.bags.count * size;
  test.Resize();
}

// One bin, which every key reads.
template <typename T>
void UseOneRow(RandomLookup<T>& test) {
  SchemeOptions options{"modulo"};
  options.num_bins = options.num_hashes = 1;
  test.plan = {RowScheme(options)};
  test.inputs.keys.mask.reset();
  test.inputs.weights = nullptr;
  test.inputs.bags = {test.inputs.keys.count};
  test.Resize();
}

TEST(GpuLookupsOfEveryWidthEqualTheCores) {
  for (int round = 0; round < 300; ++round) {
    const int num_keys = round * 37 % 900, width = 1 + round * 7 % 150;
    CheckAgainstCore(RandomLookup<float>(round, num_keys, width), round);
    if (round % 2) continue;
    CheckAgainstCore(RandomLookup<double>(~round, num_keys, 1 + width / 2),
                     round / 2);
  }
}

// Few enough for the grid of real threads to run at every change.
TEST(GpuThreadsShareNothingUnguarded) {
  for (int round = 0; round < 18; ++round)
    CheckAgainstCore(RandomLookup<float>(round, 600, 3 + round % 6), round);
}

TEST(GpuLookupsOfEvenBagsEqualTheCores) {
  for (int round = 0; round < 60; ++round) {
    RandomLookup<float> test(round, 1500, 4 + round % 9 * 4 + round % 4 / 3);
    UseEvenBags(test, 1 + round * round % 400);
    CheckAgainstCore(test, round);
  }
}

TEST(GpuLookupsOfLargeBatchesAndWideRowsEqualTheCores) {
  for (int round = 0; round < 8; ++round) {
    CheckAgainstCore(RandomLookup<double>(round, 270001, 1 + round), round);
    RandomLookup<float> wide(round, 70, 1);
    wide.options.scheme = "succession";
    wide.options.length = round % 2 ? 64 : 9;
    wide.options.t = round % 2 ? 1 : 3;
    wide.plan.scheme = RowScheme(wide.options);
    wide.inputs.width = 1027 + round * round;
    wide.Resize();
    CheckAgainstCore(wide, round / 2);
  }
}

TEST(GpuExpandsSpansAsTheCoreDoes) {
  for (int round = 0; round < 120; ++round) {
    RandomLookup<float> test(round, round * 53 % 700, 1 + round % 17);
    const int blocks = round % 10 ? 1 + round % 7 : kMaxSpanBlocks;
    const int rows = round % 20 ? 300 : 0;
    test.plan.scheme = RowScheme::OfSpans(blocks, rows);
    test.plan.fusion = Fusion::kConcat;
    test.inputs.keys.features = nullptr;
    // Some run past the end, and some are longer than there are blocks.
    for (int64_t& key : test.keys)
      key = Span(test.Below(310), test.Below(blocks + 2));
    if (test.inputs.keys.mask) test.inputs.keys.mask = test.keys[0] = -1;
    test.Resize();
    CheckAgainstCore(test, round);
  }
}

TEST(GpuGradientCountsEveryReadOfAHotRow) {
  RandomLookup<float> test(0, 300007, 4);
  UseOneRow(test);
  std::fill(test.upstream.begin(), test.upstream.end(), 1);
  for (const bool deterministic : {false, true}) {
    CHECK(RunOnGpu(test, {false, deterministic}).gradient ==
          std::vector<float>(4, 300007));
  }
}

TEST(GpuGradientIsDeterministicWhenAsked) {
  for (int round = 0; round < 6; ++round) {
    RandomLookup<float> test(round, 20000, 3 + round);
    for (float& value : test.upstream)
      value = std::ldexp(value - 1, test.Below(40) - 20);
    const auto gradient = [&](Way way) {
      return DenseGradient(test, RunOnGpu(test, way));
    };
    const std::vector<float> first = gradient({false, true});
    CHECK(gradient({false, true}) == first);
    CHECK(gradient({true, true, true}) == first);
  }
}

TEST(GpuDeterministicSumsKeepEveryKindOfNumber) {
  RandomLookup<float> test(0, 2, 8);
  UseOneRow(test);
  test.upstream = {INFINITY, -INFINITY, INFINITY,  NAN, 3e38, 1e-45, 0, -5,
                   -1e38,    1,         -INFINITY, 1,   3e38, 1e-45, 0, 2};
  const std::vector<float> sums = RunOnGpu(test, {true, true}).gradient;
  for (int i = 0; i < 8; ++i) {
    const float expected = test.upstream[i] + test.upstream[8 + i];
    CHECK(std::isnan(expected) ? std::isnan(sums[i]) : sums[i] == expected);
  }
}

// The sanitizers watch the bounds.
TEST(GpuReadsNothingForKeysOutOfRangeOrForBadSplits) {
  const int64_t bad[] = {-1, LLONG_MIN, LLONG_MAX, 5000, int64_t{1} << 32};
  for (int round = 0; round < 40; ++round) {
    RandomLookup<float> test(round, 500, 1 + round % 8);
    test.options.scheme = "quotient_remainder";
    test.plan.scheme = RowScheme(test.options);
    test.Resize();
    for (int64_t& split : test.splits) {
      if (test.Below(4) == 0) split = bad[test.Below(5)];
    }
    const Way way{round % 2 == 0, round % 3 == 0};
    for (const float value : RunOnGpu(test, way).output) CHECK(value < 1e6);

    for (int64_t& key : test.keys) key = bad[test.Below(5)];
    const Result<float> result = RunOnGpu(test, way);
    for (const float value : result.output) CHECK(value == 0);
    for (const float value : result.gradient) CHECK(value == 0);
  }
}

TEST(GpuFindsTheRowsOfHugeTables) {
  // More rows than an int32 counts, and three levels of sums over their bits.
  SchemeOptions options{"quotient_remainder"};
  options.input_dim = (int64_t{1} << 31) + 1000;
  options.num_remainders = 1;
  std::vector<int64_t> keys = {0, 31, 32, 65536, 1 << 27, (1 << 27) + 1};
  keys.push_back(options.input_dim - 1);
  Device device;
  const auto rows = cuda::GradientRows::Cheapest(
      device.stream(), RowScheme(options), {device.Put(keys), 7}, 4);
  CHECK(rows.size == 8);
  int64_t* const numbers = device.New<int64_t>(8);
  rows.Write(device.stream(), numbers);
  keys.push_back(options.input_dim);  // The one remainder.
  CHECK(device.Get(numbers, 8) == keys);
}

TEST(GpuIsNotWaitedForOnDenseHashedKeys) {
  RandomLookup<float> test(0, 100, 8);
  test.options.scheme = "succession";
  test.plan.scheme = RowScheme(test.options);
  UseEvenBags(test, 5);
  Device device;
  const cuda::Stream& stream = device.stream();
  const auto inputs = device.Put(test.inputs);
  const int64_t before = stream.waits();

  cuda::CheckKeysAndBags(stream, test.plan.scheme, inputs.keys, inputs.bags);
  float* const output = device.New<float>(test.upstream.size());
  cuda::Lookup(stream, test.plan, inputs, output);
  const auto rows =
      cuda::GradientRows::Cheapest(stream, test.plan.scheme, inputs.keys, 32);
  cuda::LookupGradient(stream, test.plan, inputs, rows, output, true,
                       device.New<float>(rows.size * 8));
  CHECK(stream.waits() == before);
  cuda::GradientRows::Read(stream, test.plan.scheme, inputs.keys);
  CHECK(stream.waits() == before + 1);
}

}  // namespace
}  // namespace bhe
