#include "cc/core/table/table_lookup.h"

#include <algorithm>
#include <memory>

#include "cc/core/base/huge_pages.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

struct Job {
  const TableState& state;
  const TableBatch& batch;
  Share<float>* shares;  // Null unless pooled.
  float* output;
  int64_t* blocks_read;
};

template <typename Tiling>
BHE_INLINE inline void ReadKeys(const Job job, const Tiling tiling,
                                int64_t begin, int64_t end) {
  const TableState& state = job.state;
  const WidthPolicy& policy = *state.policy;
  // Copies, which the compiler knows that no store can change.
  const TableBatch batch = job.batch;
  const int64_t* const keys = batch.keys.values;
  const int64_t block_dim = tiling.width, width = state.options.width();
  const bool floats = state.options.value_type == ValueType::kFloat32;

  float buffer[kMaxTableWidth];
  const auto missing = [&](int64_t key)
                           BHE_INLINE { policy.PrefetchUnstored(key); };
  const auto read_key = [&](int64_t i, Row row) BHE_INLINE {
    const int blocks = keys[i] == batch.keys.mask   ? 0
                       : batch.blocknums != nullptr ? batch.blocks_at(i)
                                                    : policy.BlocksRead(row);
    job.blocks_read[i] = blocks;
    const int64_t read = blocks * block_dim;
    const float* from = buffer;
    if (floats && row && row.columns() >= read) {
      from = row.floats();
    } else {
      state.Read(keys[i], row, read, buffer);
    }

    if (job.shares != nullptr) {
      const Share<float> share = job.shares[i];
      return AddScaled(tiling, blocks, from, share.factor,
                       job.output + share.bag * width);
    }
    float* const to = job.output + i * width;
    for (int64_t start = 0; start < width; start += block_dim) {
      tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
        if (start < read) tile.Load(from + start + column);
        tile.Store(to + start + column);
      });
    }
  };
  state.store.FindEach(keys, begin, end, missing, read_key);
}

}  // namespace

void LookupInTable(const Executor& executor, const TableState& state,
                   const TableBatch& batch, float* output,
                   int64_t* blocks_read) {
  if (batch.bags.count == 0) return;
  const int64_t width = state.options.width();
  PreferHugePages(output, batch.bags.count * width);
  const bool pooled = batch.combiner != Combiner::kNone;
  const std::unique_ptr<Share<float>[]> shares(
      pooled ? new Share<float>[batch.keys.count] : nullptr);
  const Job job{state, batch, shares.get(), output, blocks_read};
  const double cost =
      1.0 * batch.keys.count / batch.bags.count * (width + kCostPerFind);
  executor.ForRanges(
      batch.bags.count, cost, [&](int64_t first_bag, int64_t end_bag) {
        if (pooled) {
          ComputeShares(batch.combiner, batch.keys, batch.bags, batch.weights,
                        first_bag, end_bag, job.shares);
          std::fill(output + first_bag * width, output + end_bag * width, 0.f);
        }
        DispatchTiled<float>(executor.isa(), state.options.block_dim,
                             [&](auto tiling) BHE_INLINE {
                               ReadKeys(job, tiling,
                                        batch.bags.first_key(first_bag),
                                        batch.bags.first_key(end_bag));
                             });
      });
}

}  // namespace bhe
