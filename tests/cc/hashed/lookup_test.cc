// Random lookups against plain loops, on every instruction set and on several
// numbers of threads.
#include "cc/core/hashed/lookup.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "cc/core/base/streaming.h"
#include "tests/cc/check.h"
#include "tests/cc/random_lookup.h"

namespace bhe {
namespace {

using testing::RandomLookup;
using testing::Result;

template <typename T>
struct PlainLoops {
  void Check(const Result<T>& result) const {
    const int64_t width = test.inputs.width;
    const int blocks = test.plan.scheme.num_blocks();
    std::vector<double> output(test.upstream.size());
    std::map<int64_t, std::vector<double>> gradient;
    for (int64_t bag = 0; bag < test.inputs.bags.count; ++bag) {
      const double scale =
          BagScale(bag) / (test.plan.fusion == Fusion::kMean ? blocks : 1);
      for (int64_t i = test.splits[bag]; i < test.splits[bag + 1]; ++i) {
        if (test.keys[i] == test.inputs.keys.mask) continue;
        const std::vector<int64_t> rows = Rows(i);
        for (int b = 0; b < blocks; ++b) {
          std::vector<double>& sum =
              gradient.try_emplace(rows[b], width).first->second;
          for (int64_t c = 0; c < width; ++c) {
            const int64_t at =
                (bag * test.plan.segments() + b % test.plan.segments()) *
                    width +
                c;
            const bool product = test.plan.fusion == Fusion::kProduct;
            double slope = Weight(i) * scale;
            for (int other = 0; product && other < blocks; ++other) {
              if (other != b) slope *= test.matrix[rows[other] * width + c];
            }
            sum[c] += slope * test.upstream[at];
            if (!product || b == 0)
              output[at] += slope * test.matrix[rows[b] * width + c];
          }
        }
      }
    }
    const auto close = [](double expected, T actual) {
      return std::abs(actual - expected) <=
             (sizeof(T) == 4 ? 1e-4 : 1e-11) * expected;
    };
    CHECK(
        std::equal(output.begin(), output.end(), result.output.begin(), close));
    CHECK(result.rows.size() == gradient.size());
    for (size_t place = 0; place < result.rows.size(); ++place) {
      const auto expected = gradient.extract(result.rows[place]);
      CHECK(!expected.empty());
      CHECK(std::equal(expected.mapped().begin(), expected.mapped().end(),
                       result.gradient.begin() + place * width, close));
    }
  }

  double Weight(int64_t i) const {
    return test.inputs.weights ? test.weights[i] : 1;
  }

  double BagScale(int64_t bag) const {
    double sum = 0, squares = 0;
    for (int64_t i = test.splits[bag]; i < test.splits[bag + 1]; ++i) {
      if (test.keys[i] == test.inputs.keys.mask) continue;
      sum += Weight(i);
      squares += Weight(i) * Weight(i);
    }
    if (test.plan.combiner == Combiner::kMean) return 1 / sum;
    return test.plan.combiner == Combiner::kSqrtn ? 1 / std::sqrt(squares) : 1;
  }

  std::vector<int64_t> Rows(int64_t i) const {
    const int feature = test.inputs.keys.features ? test.kFeatures[i % 3] : 0;
    const auto hash = [&](int j) {
      return Hash(test.keys[i], Salt(test.options.seed, feature, j));
    };
    std::vector<int64_t> rows(test.plan.scheme.num_blocks());
    if (test.options.scheme == "modulo") {
      for (size_t j = 0; j < rows.size(); ++j)
        rows[j] = hash(j) % test.options.num_bins;
    } else if (test.options.scheme == "quotient_remainder") {
      rows = {test.keys[i] / test.options.num_remainders,
              test.keys[i] % test.options.num_remainders};
    } else {
      const int64_t first = hash(0);
      ComputeCodes(Executor(Isa::kPortable),
                   {test.options.length, test.options.t, test.options.scheme},
                   &first, 1, rows.data());
    }
    for (size_t b = 0; b < rows.size(); ++b)
      rows[b] += test.plan.scheme.first_row(b);
    return rows;
  }

  const RandomLookup<T>& test;
};

template <typename T>
void CheckCase(uint64_t seed, int64_t num_keys, int64_t width,
               std::vector<int> thread_counts) {
  const RandomLookup<T> test(seed, num_keys, width);
  const Result<T> first = test.Run(Isa::kPortable, 1);
  PlainLoops<T>{test}.Check(first);
  for (const Isa isa : SupportedIsas()) {
    for (const int threads : thread_counts) {
      const Result<T> result = test.Run(isa, threads);
      CHECK(result.output == first.output);
      CHECK(result.rows == first.rows);
      CHECK(result.gradient == first.gradient);
    }
  }
}

TEST(EveryWidthOnEveryInstructionSet) {
  for (int round = 0; round < 450; ++round) {
    const int num_keys = round * 37 % 600, width = 1 + round % 150;
    CheckCase<float>(round, num_keys, width, {1});
    if (round % 2)
      CheckCase<double>(round + 1000, num_keys, 1 + width / 2, {1});
  }
}

TEST(AnyNumberOfThreadsGivesTheSameBits) {
  for (int round = 0; round < 24; ++round) {
    CheckCase<double>(round, 60000 + round, 5 + 3 * round, {2, 3, 16});
  }
}

TEST(AnOutputLargerThanTheCacheIsTheSame) {
  constexpr int64_t kWidth = 100;
  RandomLookup<float> test(0, 0, kWidth);
  test.options = {"succession", 0, 10, 5};
  test.plan = {RowScheme(test.options)};
  const int64_t count = LeastStreamedBytes() / (4 * kWidth) + 1;
  for (int64_t i = 0; i < count; ++i) {
    test.keys.push_back(i % 1000);
    test.splits.push_back(i + 1);
  }
  test.inputs = {nullptr, 0, kWidth, {test.keys.data(), count}, {count}};
  test.inputs.keys.mask = 7;
  test.Resize();
  for (const Isa isa : SupportedIsas())
    PlainLoops<float>{test}.Check(test.Run(isa, 2));
}

TEST(BadBagsAreRefused) {
  const int64_t decreasing[] = {0, 3, 2, 4};
  CHECK_REFUSES("row_splits[2] = 2", CheckBags({3, decreasing}, 4));
  CHECK_REFUSES("from 0 to 5", CheckBags({3, decreasing}, 5));
}

}  // namespace
}  // namespace bhe
