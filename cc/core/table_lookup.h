// Reading a batch from a dynamic table. It changes nothing.
#ifndef BHE_CORE_TABLE_LOOKUP_H_
#define BHE_CORE_TABLE_LOOKUP_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/executor.h"
#include "cc/core/keys.h"
#include "cc/core/pooling.h"
#include "cc/core/table_state.h"

namespace bhe {

// Views of one batch's arrays, which the caller owns.
struct TableBatch {
  Keys keys;
  Combiner combiner = Combiner::kNone;
  Bags bags;                       // Without a combiner, one for each key.
  const float* weights = nullptr;  // One for each key; needs a combiner.
  // How many blocks each key reads: blocknums[i * blocknums_stride], or if null
  // the policy's choice.
  const int64_t* blocknums = nullptr;
  int64_t blocknums_stride = 1;
};

// Throws unless a table of `num_blocks` blocks can read the batch.
void CheckBatch(const TableBatch& batch, int64_t num_blocks,
                std::string_view table_name);

// Fills `output`, which is [bags.count, width], and `blocks_read`, one for each
// key.
void LookupInTable(const Executor& executor, const TableState& state,
                   const TableBatch& batch, float* output,
                   int64_t* blocks_read);

// The blocks that the policy gives a key, whose cell may be null.
inline int PolicyWidth(const TableState& state, const Cell* cell) {
  if (cell == nullptr) return state.options.policy.min_blocks;
  return state.policy.Width(*cell, state.ShardOf(cell->key).counters(*cell));
}

// Sets cells[i] to the cell of keys[i], or null. All the index's cache lines
// are asked for before any is used, so `count` should be some dozens.
inline void FindCells(const TableState& state, const int64_t* keys,
                      int64_t count, Cell** cells) {
  for (int64_t i = 0; i < count; ++i) {
    cells[i] = state.ShardOf(keys[i]).index.Home(keys[i]);
    __builtin_prefetch(cells[i]);
    __builtin_prefetch(cells[i] + 2);  // Most searches end by here.
  }
  for (int64_t i = 0; i < count; ++i) {
    cells[i] = state.ShardOf(keys[i]).index.Find(keys[i], cells[i]);
  }
}

inline constexpr int64_t kFindChunk = 128;
// Of finding a key, in the executor's units: it is two misses of the cache.
inline constexpr int64_t kCostPerFind = 8 * kCostPerRow;

inline void FindAllCells(const Executor& executor, const TableState& state,
                         const std::vector<int64_t>& keys, Cell** cells) {
  executor.ForRanges(
      keys.size(), kCostPerFind, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; i += kFindChunk)
          FindCells(state, &keys[i], std::min(kFindChunk, end - i), cells + i);
      });
}

}  // namespace bhe

#endif  // BHE_CORE_TABLE_LOOKUP_H_
