// Times each CUDA kernel beside a copy on the GPU that moves as many bytes,
// half of them read and half written.
//
//   gpu_kernels FOLDER [IDS]
//
// For gpu_check.py, it prints the device and then a line for each timing, and
// leaves in FOLDER the inputs and results that PyTorch is compared on.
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
constexpr int kRounds = 7, kCallsInRound = 20;
constexpr int64_t kOutputsCompared = 1 << 20;

std::vector<int64_t> DrawKeys(int64_t count, double skew) {
  std::discrete_distribution<int64_t> rank(
      kDistinctKeys, 0.5, kDistinctKeys + 0.5,
      [=](double place) { return std::pow(place, -skew); });
  std::mt19937_64 random(0);
  std::vector<int64_t> keys(count);
  for (int64_t& key : keys) key = Fmix64(rank(random));
  return keys;
}

template <typename T>
void Save(const std::string& path, const std::vector<T>& values) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(values.data()),
             values.size() * sizeof(T));
}

// Prints the name, the median seconds of `work` and of the copy, and `more`.
void Report(const std::string& name, int64_t bytes, const Work& work,
            const std::string& more = "") {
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
  std::printf("%s\t%g\t%g%s\n", name.c_str(), ours, copy, more.c_str());
}

// With a `path`, saves the case for PyTorch.
void ReportLookup(const std::string& name, const LookupPlan& plan,
                  int64_t width, const std::vector<int64_t>& keys,
                  int64_t bag_size = 1, const std::string& path = "") {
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
  Report(
      name + "\tforward", bytes,
      [&](const cuda::Stream& stream) {
        cuda::Lookup(stream, plan, inputs, output);
      },
      path.empty() ? ""
                   : Concat("\t", path, "\t", width, "\t", bag_size * kBlocks));
  Report(name + "\tgradient", bytes, backward(false));
  if (!path.empty()) {
    std::vector<int64_t> read;
    for (const int64_t key : keys)
      plan.scheme.ForEachRow(key, 0,
                             [&](int, int64_t row) { read.push_back(row); });
    Save(path + ".rows", read);
    Save(path + ".matrix", matrix);
    Save(path + ".output",
         device.Get(output, std::min(outputs, kOutputsCompared)));
    Save(path + ".gradient", device.Get(gradient, matrix.size()));
  }
  Report(name + "\tdeterministic gradient", bytes, backward(true));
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
  Report("hash\tforward", 16 * count, [&](const cuda::Stream& stream) {
    cuda::HashKeys(stream, on_device, count, 0, result);
  });
  for (const BinaryCode& code :
       {BinaryCode(48, 12, "succession"), BinaryCode(48, 3, "skip")}) {
    Report(code.skips() ? "code, skip\tforward" : "code, succession\tforward",
           8 * (1 + kBlocks) * count, [&](const cuda::Stream& stream) {
             cuda::ComputeCodes(stream, code, on_device, count, result);
           });
  }
}

void Run(const std::string& folder, int64_t count) {
  const RowScheme scheme({"succession", 0, 48, 12});
  std::puts(Device::Name().c_str());
  int cases = 0;
  for (const double skew : {1.05, 0.0}) {
    const std::vector<int64_t> keys = DrawKeys(count, skew);
    ReportHashAndCode(keys);
    for (const int64_t width : {32, 128}) {
      ReportLookup(Concat("lookup, ", width, " wide"), {scheme, Fusion::kSum},
                   width, keys, 1, Concat(folder, "/", ++cases));
      ReportLookup(Concat("bags of 16, ", width, " wide"),
                   {scheme, Fusion::kSum, Combiner::kSum}, width, keys, 16,
                   Concat(folder, "/", ++cases));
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
