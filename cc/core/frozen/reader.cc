#include "cc/core/frozen/reader.h"

#include <algorithm>
#include <atomic>

#include "cc/core/base/errors.h"
#include "cc/core/base/huge_pages.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

struct Job {
  Isa isa;
  const FrozenReader& reader;
  const TableBatch& batch;
  const float* padding;
  Share<float>* shares;
  float* output;
};

bool WriteKeys(const Job& job, int64_t begin, int64_t end) {
  const int64_t width = job.reader.width();
  const Keys& keys = job.batch.keys;
  for (int64_t count; begin < end; begin += count) {
    count = std::min(kMaxChunk, end - begin);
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

bool PoolBags(const Job& job, int64_t first_bag, int64_t end_bag) {
  const TableBatch& batch = job.batch;
  const int64_t width = job.reader.width();
  ComputeShares(batch.combiner, batch.keys, batch.bags, batch.weights,
                first_bag, end_bag, job.shares);
  std::fill(job.output + first_bag * width, job.output + end_bag * width, 0.f);

  alignas(kCacheLine) float vectors[2 * kMaxFrozenWidth];
  const int64_t step = std::min(kMaxChunk, 2 * kMaxFrozenWidth / width);
  const int64_t end = batch.bags.first_key(end_bag);
  for (int64_t at = batch.bags.first_key(first_bag); at < end; at += step) {
    const int64_t count = std::min(step, end - at);
    if (!job.reader.Read(job.isa, batch, at, count, vectors)) return false;
    const Share<float>* const shares = job.shares + at;
    const int64_t* const keys = batch.keys.values + at;
    const auto mask = batch.keys.mask;
    // A bag's sum stays in registers, and goes on from the output.
    DispatchTiled<float>(job.isa, width, [&](auto tiling) BHE_INLINE {
      for (int64_t first = 0, i = 0; first < count; first = i) {
        const int64_t bag = shares[first].bag;
        tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
          auto tile = sum;
          float* const to = job.output + bag * width + column;
          sum.Load(to);
          for (i = first; i < count && shares[i].bag == bag; ++i) {
            if (keys[i] == mask) continue;
            tile.Load(vectors + i * width + column);
            tile.Scale(shares[i].factor);
            sum.Add(tile);
          }
          sum.Store(to);
        });
      }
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
  PreferHugePages(output, batch.bags.count * reader.width());
  const bool pooled = batch.combiner != Combiner::kNone;
  const std::unique_ptr<Share<float>[]> shares(
      pooled ? new Share<float>[batch.keys.count] : nullptr);
  const Job job{executor.isa(), reader, batch, padding, shares.get(), output};
  const double cost = 1.0 * batch.keys.count / batch.bags.count *
                      (reader.width() + kCostPerFind);
  std::atomic<bool> sound = true;
  executor.ForRanges(batch.bags.count, cost, [&](int64_t begin, int64_t end) {
    if (!(pooled ? PoolBags : WriteKeys)(job, begin, end)) sound = false;
  });
  if (!sound) Refuse("a code names a row that its codebook lacks", kDamaged);
}

}  // namespace bhe
