#include "cc/core/table_lookup.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "cc/core/huge_pages.h"
#include "cc/core/tile.h"

namespace bhe {
namespace {

// How many keys lie between asking for a cell or a row and using it.
constexpr int64_t kAhead = 16;

struct Job {
  const TableState& state;
  const TableBatch& batch;
  Share<float>* shares;  // Null unless pooled.
  float* output;
  int64_t* blocks_read;
};

// A key passes three stages, kAhead turns apart: its cell is asked for, then
// its row, and then it is read. So memory is busy all the time.
template <typename Tiling>
BHE_INLINE inline void ReadKeys(const Job job, const Tiling tiling,
                                int64_t begin, int64_t end) {
  const TableState& state = job.state;
  // Copies, which the compiler knows that no store can change.
  const TableBatch batch = job.batch;
  const int64_t* const keys = batch.keys.values;
  const Shard* const only =
      state.shards.size() == 1 ? &state.shards[0] : nullptr;
  const int64_t block_dim = tiling.width, width = state.options.width();
  const bool floats = state.options.value_type == ValueType::kFloat32;
  const int stored_per_block = state.budget ? state.options.max_stored() : 1;
  const auto shard_of = [&](int64_t key) BHE_INLINE -> const Shard& {
    return only != nullptr ? *only : state.ShardOf(key);
  };

  struct InFlight {
    Cell* cell;
    const char* stored;
  };
  constexpr uint64_t kRing = 4 * kAhead;
  InFlight ring[kRing];
  float buffer[kMaxTableWidth];
  for (int64_t i = begin - 2 * kAhead; i < end; ++i) {
    if (const int64_t k = i + 2 * kAhead; k < end) {
      Cell* const home = shard_of(keys[k]).index.Home(keys[k]);
      __builtin_prefetch(home);
      __builtin_prefetch(home + 2);  // Most searches end by here.
      ring[k % kRing].cell = home;
    }
    if (const int64_t k = i + kAhead; k >= begin && k < end) {
      const Shard& shard = shard_of(keys[k]);
      auto& [cell, stored] = ring[k % kRing];
      if ((cell = shard.index.Find(keys[k], cell)) != nullptr) {
        stored = shard.values(*cell);
        PrefetchRow(stored, 0, shard.pool(*cell).value_bytes());
      } else if (state.budget) {
        state.budget->Prefetch(keys[k]);
      }
    }
    if (i < begin) continue;

    const Cell* const cell = ring[i % kRing].cell;
    const int blocks = keys[i] == batch.keys.mask ? 0
                       : batch.blocknums != nullptr
                           ? batch.blocknums[i * batch.blocknums_stride]
                           : PolicyWidth(state, cell);
    job.blocks_read[i] = blocks;
    const float* from = buffer;
    if (floats && cell != nullptr &&
        cell->stored >= blocks * stored_per_block) {
      from = reinterpret_cast<const float*>(ring[i % kRing].stored);
    } else {
      state.Read(keys[i], cell, blocks, buffer);
    }

    if (job.shares != nullptr) {
      const Share<float> share = job.shares[i];
      AddScaled(tiling, blocks, from, share.factor,
                job.output + share.bag * width);
      continue;
    }
    const int64_t read = blocks * block_dim;
    float* const to = job.output + i * width;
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
        DispatchTiled<float>(executor.isa(), state.options.block_dim,
                             [&](auto tiling) BHE_INLINE {
                               ReadKeys(job, tiling,
                                        batch.bags.first_key(first_bag),
                                        batch.bags.first_key(end_bag));
                             });
      });
}

}  // namespace bhe
