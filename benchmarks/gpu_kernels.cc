// Times each CUDA kernel beside a copy on the GPU that moves as many bytes,
// half of them read and half written.
//
//   gpu_kernels FOLDER [IDS]
//
// It leaves in FOLDER the rows and the times that gpu_torch.py needs.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>
#include <unordered_map>

#include "cc/core/base/errors.h"
#include "cc/cuda/lookup_gradient.h"
#include "tests/cuda/device.h"

namespace bhe {
namespace {

using testing::Device;
using Work = std::function<void(const cuda::Stream&)>;

constexpr int kDistinctKeys = 2'000'000, kBlocks = 4;
constexpr int kRounds = 7, kCallsInRound = 5;

std::vector<int64_t> DrawKeys(int64_t count, double skew) {
  std::discrete_distribution<int64_t> rank(
      kDistinctKeys, 0.5, kDistinctKeys + 0.5,
      [=](double place) { return std::pow(place, -skew); });
  std::mt19937_64 random(0);
  std::vector<int64_t> keys(count);
  for (int64_t& key : keys) key = Fmix64(rank(random));
  return keys;
}

// Prints a line, and returns the median time of `work`.
double Report(const std::string& name, int64_t bytes, const Work& work) {
  Device device;
  // As in TensorFlow, scratch memory costs no call to CUDA once it is warm.
  std::vector<void*> scratch;
  size_t used = 0;
  const cuda::Stream stream(device.stream().handle(), [&](int64_t size) {
    if (used == scratch.size()) scratch.push_back(device.New<char>(size));
    return scratch[used++];
  });
  char* const from = device.New<char>(bytes / 2);
  char* const to = device.New<char>(bytes / 2);
  const Work turns[] = {work, [&](auto& on) { on.Copy(to, from, bytes / 2); }};

  double times[2][kRounds];
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    times[turn % 2][turn / 2] = device.Seconds([&] {
      for (int call = 0; call < kCallsInRound; ++call) {
        used = 0;
        turns[turn % 2](stream);
      }
    });
  }
  for (auto& each : times) std::sort(each, each + kRounds);
  const double ours = times[0][kRounds / 2] / kCallsInRound;
  const double copy = times[1][kRounds / 2] / kCallsInRound;
  std::printf("  %-36s %9.1f %9.1f %7.0f %6.0f%%\n", name.c_str(), ours * 1e6,
              copy * 1e6, bytes / ours / 1e9, 100 * copy / ours);
  return ours;
}

// Returns the times of the forward pass and of the usual backward pass.
std::pair<double, double> ReportLookup(const std::string& name,
                                       const LookupPlan& plan, int64_t width,
                                       const std::vector<int64_t>& keys,
                                       int64_t bag_size = 1) {
  Device device;
  const int64_t rows = plan.scheme.num_rows(), bags = keys.size() / bag_size;
  const int64_t count = bags * bag_size;
  const int64_t outputs = bags * plan.segments() * width;
  std::vector<float> matrix(rows * width);
  for (size_t i = 0; i < matrix.size(); ++i) matrix[i] = std::sin(i);
  const auto inputs = device.Put(LookupInputs<float>{
      matrix.data(), rows, width, {keys.data(), count}, {bags, {}, bag_size}});
  float* const output = device.New<float>(outputs);
  float* const gradient = device.New<float>(matrix.size());
  device.stream().Wait();

  const int64_t bytes = 8 * count + 4 * (outputs + matrix.size());
  const auto backward = [&](bool deterministic) {
    return [&, deterministic](const cuda::Stream& stream) {
      cuda::LookupGradient(stream, plan, inputs, cuda::GradientRows::All(rows),
                           output, deterministic, gradient);
    };
  };
  const double forward = Report(name, bytes, [&](const cuda::Stream& stream) {
    cuda::Lookup(stream, plan, inputs, output);
  });
  const double usual = Report("  gradient", bytes, backward(false));
  Report("  deterministic gradient", bytes, backward(true));
  return {forward, usual};
}

// Each distinct key stores from one block to all, and is read whole.
void ReportExpand(int64_t width, std::vector<int64_t> keys) {
  std::unordered_map<int64_t, int64_t> spans;
  int64_t rows = 0;
  for (int64_t& key : keys) {
    const int64_t blocks = 1 + static_cast<uint64_t>(key) % kBlocks;
    const auto [entry, added] = spans.try_emplace(key, Span(rows, blocks));
    if (added) rows += blocks;
    key = entry->second;
  }
  ReportLookup(Concat("expand, ", width, " wide"),
               {RowScheme::OfSpans(kBlocks, rows), Fusion::kConcat},
               width / kBlocks, keys);
}

void ReportHashAndCode(const std::vector<int64_t>& keys) {
  Device device;
  const int64_t count = keys.size();
  int64_t* const result = device.New<int64_t>(count * kBlocks);
  const int64_t* const on_device = device.Put(keys);
  Report("hash", 16 * count, [&](const cuda::Stream& stream) {
    cuda::HashKeys(stream, on_device, count, 0, result);
  });
  for (const BinaryCode& code :
       {BinaryCode(48, 12, "succession"), BinaryCode(48, 3, "skip")}) {
    Report(code.skips() ? "code, skip" : "code, succession",
           8 * (1 + kBlocks) * count, [&](const cuda::Stream& stream) {
             cuda::ComputeCodes(stream, code, on_device, count, result);
           });
  }
}

void Run(const std::string& folder, int64_t count) {
  const RowScheme scheme({"succession", 0, 48, 12});
  std::ofstream times(folder + "/times.txt");
  for (const auto& [ids, skew] : {std::pair{"Zipf", 1.05}, {"uniform", 0.0}}) {
    std::printf("%s\n  %-36s %9s %9s %7s %7s\n",
                Concat(count, " ", ids, " IDs on ", Device::Name()).c_str(), "",
                "us", "copy, us", "GB/s", "of copy");
    const std::vector<int64_t> keys = DrawKeys(count, skew);
    std::ofstream rows(Concat(folder, "/", ids, ".rows"), std::ios::binary);
    for (const int64_t key : keys) {
      scheme.ForEachRow(key, 0, [&](int, int64_t row) {
        rows.write(reinterpret_cast<char*>(&row), sizeof(row));
      });
    }
    ReportHashAndCode(keys);
    for (const int64_t width : {32, 128}) {
      for (const int64_t bag_size : {1, 16}) {
        const Combiner combiner = bag_size > 1 ? Combiner::kSum : Combiner{};
        const auto [forward, backward] = ReportLookup(
            Concat("lookup, ", width, " wide, bags of ", bag_size),
            {scheme, Fusion::kSum, combiner}, width, keys, bag_size);
        times << Concat(ids, " ", scheme.num_rows(), " ", width, " ",
                        bag_size * kBlocks, " ", forward, " ", backward, "\n");
      }
      ReportExpand(width, keys);
    }
  }
}

}  // namespace
}  // namespace bhe

int main(int count, char** arguments) {
  const int64_t ids = count > 2 ? std::atoll(arguments[2]) : 1 << 20;
  if (count < 2 || ids < 16 || ids % 16 != 0) {
    std::fputs("usage: gpu_kernels FOLDER [IDS, a multiple of 16]\n", stderr);
    return 2;
  }
  bhe::Run(arguments[1], ids);
}
