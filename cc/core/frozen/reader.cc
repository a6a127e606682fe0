#include "cc/core/frozen/reader.h"

#include <algorithm>
#include <atomic>

#include "cc/core/base/bag_sums.h"
#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// The floats that are read before they are pooled. They are on the stack.
constexpr int64_t kMostPooled = 1 << 15;

struct Job {
  Isa isa;
  const FrozenReader& reader;
  const TableBatch& batch;
  const float* padding;
  const Share<float>* shares;
  float* output;
};

bool WriteKeys(const Job& job, int64_t begin, int64_t end) {
  const int64_t width = job.reader.width();
  const Keys& keys = job.batch.keys;
  for (int64_t count; begin < end; begin += count) {
    count = std::min(job.reader.most_keys(), end - begin);
    if (!job.reader.Read(job.isa, job.batch, begin, count,
                         job.output + begin * width)) {
      return false;
    }
    for (int64_t i = begin; keys.mask && i < begin + count; ++i) {
      if (keys.values[i] != *keys.mask) continue;
      float* const to = job.output + i * width;
      job.padding ? std::copy_n(job.padding, width, to)
                  : std::fill_n(to, width, 0.f);
    }
  }
  return true;
}

bool PoolKeys(const Job& job, int64_t begin, int64_t end) {
  const TableBatch& batch = job.batch;
  const int64_t width = job.reader.width();
  alignas(kCacheLine) float vectors[kMostPooled];
  const int64_t step = std::min(job.reader.most_keys(), kMostPooled / width);
  for (int64_t at = begin; at < end; at += step) {
    const int64_t count = std::min(step, end - at);
    if (!job.reader.Read(job.isa, batch, at, count, vectors)) return false;
    const Share<float>* const shares = job.shares + at;
    const int64_t* const keys = batch.keys.values + at;
    const auto mask = batch.keys.mask;
    const auto term = [&](int64_t i, int64_t column, auto& tile) BHE_INLINE {
      if (keys[i] == mask) return false;
      tile.Load(vectors + i * width + column);
      tile.Scale(shares[i].factor);
      return true;
    };
    DispatchTiled<float>(job.isa, width, [&](auto tiling) BHE_INLINE {
      AddToBags(tiling, shares, count, job.output, width, term);
    });
  }
  return true;
}

}  // namespace

FrozenReader::FrozenReader(int64_t width) : width_(width) {
  if (width < 1 || width > kMaxFrozenWidth)
    Refuse("width = ", width, " is impossible; use 1 to ", kMaxFrozenWidth);
}

void FrozenReader::Check(const TableBatch& batch, std::string_view name) const {
  CheckBatch(batch, 0, name);
}

void FrozenLookup(const Executor& executor, FrozenReader& reader,
                  const TableBatch& batch, const float* padding,
                  float* output) {
  if (batch.bags.count == 0) return;
  reader.Prepare(executor.isa(), batch.keys.count);
  // A reader that takes many keys at once gains from their repeats.
  const int64_t least_bags =
      batch.combiner == Combiner::kNone ? reader.most_keys() / 4 : 1;
  std::atomic<bool> sound = true;
  ForKeysOfBags(
      executor, batch.combiner, batch.keys, batch.bags, batch.weights,
      reader.width() + kCostPerFind, output, reader.width(),
      [&](int64_t begin, int64_t end, const Share<float>* shares) {
        const Job job{executor.isa(), reader, batch, padding, shares, output};
        if (!(shares ? PoolKeys : WriteKeys)(job, begin, end)) sound = false;
      },
      least_bags);
  if (!sound) Refuse("a code names a row that its codebook lacks", kDamaged);
}

}  // namespace bhe
