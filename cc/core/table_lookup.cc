#include "cc/core/table_lookup.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "cc/core/huge_pages.h"
#include "cc/core/tile.h"

namespace bhe {
namespace {

// How many keys lie between asking for a row and using it.
constexpr int64_t kPrefetchKeys = 16;

struct Job {
  const TableState& state;
  const TableBatch& batch;
  Share<float>* shares;  // Null unless pooled.
  float* output;
  int64_t* blocks_read;
};

int BlocksToRead(const Job& job, int64_t i, const Cell* cell) {
  const TableBatch& batch = job.batch;
  if (batch.keys.values[i] == batch.keys.mask) return 0;
  if (batch.blocknums != nullptr)
    return batch.blocknums[i * batch.blocknums_stride];
  return PolicyWidth(job.state, cell);
}

template <typename Tiling>
BHE_INLINE inline void ReadKeys(const Job job, const Tiling tiling,
                                int64_t begin, int64_t count) {
  const TableState& state = job.state;
  const int64_t* const keys = job.batch.keys.values + begin;
  const int64_t block_dim = tiling.width, width = state.options.width();
  const bool floats = state.options.value_type == ValueType::kFloat32;
  const int stored_per_block = state.budget ? state.options.max_stored() : 1;

  Cell* cells[kFindChunk];
  FindCells(state, keys, count, cells);
  const char* stored[kFindChunk];
  const auto prefetch = [&](int64_t i) BHE_INLINE {
    if (i >= count) return;
    if (cells[i] == nullptr) {
      if (state.budget) state.budget->Prefetch(keys[i]);
      return;
    }
    const Shard& shard = state.ShardOf(keys[i]);
    stored[i] = shard.values(*cells[i]);
    PrefetchRow(stored[i], 0, shard.pool(*cells[i]).value_bytes());
  };
  for (int64_t i = 0; i < kPrefetchKeys; ++i) prefetch(i);

  float buffer[kMaxTableWidth];
  for (int64_t i = 0; i < count; ++i) {
    prefetch(i + kPrefetchKeys);
    const int blocks = BlocksToRead(job, begin + i, cells[i]);
    job.blocks_read[begin + i] = blocks;
    const float* from = buffer;
    if (floats && cells[i] != nullptr &&
        cells[i]->stored >= blocks * stored_per_block) {
      from = reinterpret_cast<const float*>(stored[i]);
    } else {
      state.Read(keys[i], cells[i], blocks, buffer);
    }

    const int64_t read = blocks * block_dim;
    if (job.shares != nullptr) {
      const Share<float> share = job.shares[begin + i];
      AddScaled(tiling, blocks, from, share.factor,
                job.output + share.bag * width);
      continue;
    }
    float* const to = job.output + (begin + i) * width;
    for (int64_t start = 0; start < width; start += block_dim) {
      tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
        if (start < read) tile.Load(from + start + column);
        tile.Store(to + start + column);
      });
    }
  }
}

}  // namespace

void CheckBatch(const TableBatch& batch, int64_t num_blocks,
                std::string_view table_name) {
  constexpr int64_t kMaxKeys = std::numeric_limits<int32_t>::max();
  if (batch.keys.count > kMaxKeys) {
    Refuse("the batch has ", batch.keys.count, " IDs, but at most ", kMaxKeys,
           " fit in one call; use smaller batches");
  }
  CheckBags(batch.bags, batch.keys.count);
  if (batch.blocknums == nullptr) return;
  const bool scalar = batch.blocknums_stride == 0;
  for (int64_t i = 0; i < (scalar ? 1 : batch.keys.count); ++i) {
    const int64_t blocks = batch.blocknums[i];
    if (blocks < 0 || blocks > num_blocks) {
      Refuse("blocknums", scalar ? "" : "[" + std::to_string(i) + "]", " = ",
             blocks, ", but \"", table_name, "\" has ", num_blocks,
             " blocks; use values from 0 to ", num_blocks);
    }
  }
}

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
        const int64_t end = batch.bags.first_key(end_bag);
        for (int64_t i = batch.bags.first_key(first_bag); i < end;
             i += kFindChunk) {
          DispatchTiled<float>(executor.isa(), state.options.block_dim,
                               [&](auto tiling) BHE_INLINE {
                                 ReadKeys(job, tiling, i,
                                          std::min(kFindChunk, end - i));
                               });
        }
      });
}

}  // namespace bhe
