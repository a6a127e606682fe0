#include "cc/core/table_moves.h"

#include "cc/core/table_lookup.h"
#include "cc/core/tile.h"

namespace bhe {
namespace {

// How many moves lie between asking for memory and using it.
constexpr int64_t kPrefetchMoves = 16;

// Does all that can throw. Returns whether cells moved.
bool Reserve(const Executor& executor, const std::vector<int64_t>& keys,
             const std::vector<Move>& moves, const std::vector<Cell*>& cells,
             TableState& state) {
  const int64_t pools = state.options.max_stored() + 1;
  std::vector<int64_t> new_keys(state.shards.size());
  std::vector<int64_t> new_rows(state.shards.size() * pools);
  for (const auto [place, blocks] : moves) {
    const int64_t shard = state.ShardIndex(keys[place]);
    new_keys[shard] += cells[place] == nullptr;
    ++new_rows[shard * pools + blocks];
  }
  bool moved = false;
  for (size_t s = 0; s < state.shards.size(); ++s) {
    for (int64_t pool = 0; pool < pools; ++pool) {
      state.shards[s].pools[pool].Reserve(new_rows[s * pools + pool]);
      state.shards[s].pools[pool].Populate(executor,
                                           new_rows[s * pools + pool]);
    }
    moved |= state.shards[s].index.Reserve(new_keys[s], executor);
  }
  return moved;
}

}  // namespace

void MoveKeys(const Executor& executor, const std::vector<int64_t>& keys,
              const std::vector<Move>& moves, std::vector<Cell*>& cells,
              TableState& state, bool set_values) {
  if (moves.empty()) return;
  const auto count = static_cast<int64_t>(moves.size());
  std::vector<Cell> before(count);  // Not `used` for a new key.
  if (Reserve(executor, keys, moves, cells, state))
    FindAllCells(executor, state, keys, cells.data());

  for (int64_t m = 0; m < count; ++m) {
    if (m + kPrefetchMoves < count) {
      const int64_t later = keys[moves[m + kPrefetchMoves].place];
      const Cell* const home = state.ShardOf(later).index.Home(later);
      __builtin_prefetch(home);
      __builtin_prefetch(home + 4);
    }
    const auto [place, blocks] = moves[m];
    Shard& shard = state.ShardOf(keys[place]);
    Cell*& cell = cells[place];
    if (cell != nullptr) {
      before[m] = *cell;
    } else {
      cell = shard.index.Insert({keys[place], 0, 0, 0, false, true});
    }
    cell->row = shard.pools[blocks].Allocate();
    cell->stored = static_cast<uint8_t>(blocks);
  }

  const double cost = 4 * state.options.width() + kCostPerFind;
  executor.ForRanges(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t m = begin; m < end; ++m) {
      if (m + kPrefetchMoves < end) {
        __builtin_prefetch(cells[moves[m + kPrefetchMoves].place]);
        if (const Cell& later = before[m + kPrefetchMoves]; later.used)
          state.ShardOf(later.key).Prefetch(later);
      }
      state.FillRow(before[m].used ? &before[m] : nullptr,
                    *cells[moves[m].place], set_values);
    }
  });
  for (const Cell& cell : before) {
    if (cell.used) state.ShardOf(cell.key).pools[cell.stored].Free(cell.row);
  }
}

}  // namespace bhe
