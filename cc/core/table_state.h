// All that a dynamic table knows, with no locking: Table adds that.
//
// A key lives in shard `key mod num_shards`. Its cell in that shard's index
// says how many blocks it stores, and which row of the pool for that number is
// its own. A key that gains or loses blocks moves to another pool. Pool 0 holds
// the keys that are only counted.
#ifndef BHE_CORE_TABLE_STATE_H_
#define BHE_CORE_TABLE_STATE_H_

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "cc/core/budget.h"
#include "cc/core/frequency_policy.h"
#include "cc/core/journal.h"
#include "cc/core/key_index.h"
#include "cc/core/row_pool.h"
#include "cc/core/table_options.h"
#include "cc/core/tile.h"
#include "cc/core/update_rule.h"

namespace bhe {

struct Shard {
  KeyIndex index;
  std::vector<RowPool> pools;

  const RowPool& pool(const Cell& cell) const { return pools[cell.stored]; }
  char* values(const Cell& cell) const { return pool(cell).values(cell.row); }
  float* slots(const Cell& cell) const { return pool(cell).slots(cell.row); }
  Counters& counters(const Cell& cell) const {
    return pool(cell).counters(cell.row);
  }
  // Asks for all that an update of the key touches.
  BHE_INLINE void Prefetch(const Cell& cell) const {
    const RowPool& rows = pool(cell);
    PrefetchRow(rows.values(0), cell.row, rows.value_bytes());
    PrefetchRow(rows.slots(0), cell.row, rows.slot_floats());
    __builtin_prefetch(&rows.counters(cell.row));
  }
  // Forgets the key.
  void Erase(Cell& cell) {
    pools[cell.stored].Free(cell.row);
    index.Erase(&cell);
  }
};

struct TableState {
  // `initial` is [kInitialRows, width]. Throws on impossible options.
  TableState(const TableOptions& options, uint64_t seed, const float* initial);

  int64_t ShardIndex(int64_t key) const {
    const int64_t count = options.num_shards;
    return count == 1 ? 0 : (key % count + count) % count;
  }
  Shard& ShardOf(int64_t key) { return shards[ShardIndex(key)]; }
  const Shard& ShardOf(int64_t key) const { return shards[ShardIndex(key)]; }

  // Keys in the index, with or without blocks.
  int64_t num_entries() const;
  // Those that store at least `min_stored` blocks, ascending.
  std::vector<int64_t> SortedKeys(int min_stored) const;
  int64_t Idle(const Counters& counters) const {
    return static_cast<uint32_t>(step) - counters.last_step;
  }

  // Writes the first `blocks` blocks of `key`, whose cell may be null: the
  // stored ones, then initial values or, with a budget, shared ones.
  void Read(int64_t key, const Cell* cell, int blocks, float* to) const {
    ReadColumns(key, cell, blocks * options.block_dim, to);
  }
  void ReadColumns(int64_t key, const Cell* cell, int64_t end, float* to) const;

  // Fills the row of `to` from the one that its key had, if any. New blocks get
  // the values that they read as, and fresh slots.
  void FillRow(const Cell* from, const Cell& to, bool set_values = true) const;

  // Each leaves the table as it was if it throws. Insert needs room in the
  // index. cc/core/table_moves.h does the first two for many keys.
  Cell* Insert(int64_t key, int blocks);
  void SetStored(Cell& cell, int blocks);
  void SetRule(const SlotLayout& layout);

  TableOptions options;
  uint64_t seed;
  // Column c of a key starts as column c of a row chosen by seed, key and c.
  std::vector<float> initial;
  std::vector<Shard> shards;
  FrequencyPolicy policy;
  SlotLayout slot_layout;
  int64_t step = 0;
  int64_t evictions = 0;
  std::optional<Budget> budget;

  // The rest is not saved.
  Journal journal;
  // Passes over the whole table, which an ordinary step never makes.
  int64_t scans = 0;
  // Changes made by hand since the last step. They order its deltas.
  int64_t edits = 0;
};

// Loading swaps two states, which must not stop halfway.
static_assert(std::is_nothrow_swappable_v<TableState>);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_STATE_H_
