#include "cc/core/table_state.h"

#include <algorithm>

namespace bhe {
namespace {

// The wide rows take at most 1/kWideShare of a budget, or are 2 in a block.
constexpr int64_t kWideShare = 200;

Budget StartBudget(const TableState& state) {
  const int64_t width = state.options.width();
  int64_t block_rows = kInitialRows / kWideBlocks;
  // Two blocks of half-byte values.
  while (block_rows > 2 &&
         block_rows * width > state.options.memory / kWideShare)
    block_rows /= 2;
  Budget budget;
  budget.salt = Salt(state.seed, 0, 0);
  budget.wide = SharedRows(kWideBlocks, block_rows, width, state.slot_layout);
  for (int64_t i = 0; i < budget.wide.rows * width; ++i)
    budget.wide.values.data()[i] = state.initial[i] / kWideBlocks;
  return budget;
}

}  // namespace

TableState::TableState(const TableOptions& unchecked, uint64_t seed,
                       const float* values)
    : options(unchecked.Check()),
      seed(seed),
      initial(kInitialRows * options.width()),
      shards(options.num_shards),
      policy(options.policy, options.num_blocks) {
  // Rounded now, so that storing a block does not change how it reads.
  std::vector<float> encoded(initial.size());
  EncodeValues(options.value_type, values, initial.size(), encoded.data());
  DecodeValues(options.value_type, encoded.data(), initial.size(),
               initial.data());
  for (Shard& shard : shards) {
    for (int blocks = 0; blocks <= options.max_stored(); ++blocks) {
      shard.pools.emplace_back(
          options.columns(blocks) * SizeOf(options.value_type), 0);
    }
  }
  if (options.has_budget()) budget = StartBudget(*this);
}

int64_t TableState::num_entries() const {
  int64_t count = 0;
  for (const Shard& shard : shards) count += shard.index.size();
  return count;
}

std::vector<int64_t> TableState::SortedKeys(int min_stored) const {
  std::vector<int64_t> keys;
  keys.reserve(num_entries());
  for (const Shard& shard : shards) {
    shard.index.ForEach([&](const Cell& cell) {
      if (cell.stored >= min_stored) keys.push_back(cell.key);
    });
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

void TableState::ReadColumns(int64_t key, const Cell* cell, int64_t end,
                             float* to) const {
  int64_t column = 0;
  if (cell != nullptr) {
    column = std::min(options.columns(cell->stored), end);
    DecodeValues(options.value_type, ShardOf(key).values(*cell), column, to);
  }
  if (budget) return budget->Read(key, column, end, to);
  // Saved tables depend on this: each byte of a hash picks one column's row.
  static_assert(kInitialRows == 256);
  const int64_t width = options.width();
  const uint64_t salt = Hash(key, Salt(seed, 0, 0));
  const float* const pool = initial.data();
  while (column < end) {
    uint64_t rows = Hash(column / 8, salt) >> column % 8 * 8;
    for (const int64_t stop = std::min(end, (column | 7) + 1); column < stop;
         ++column, rows >>= 8) {
      to[column] = pool[(rows & 0xFF) * width + column];
    }
  }
}

void TableState::FillRow(const Cell* from, const Cell& to,
                         bool set_values) const {
  const Shard& shard = ShardOf(to.key);
  const int64_t before = from != nullptr ? options.columns(from->stored) : 0;
  const int64_t after = options.columns(to.stored);
  if (set_values && options.value_type == ValueType::kFloat32) {
    ReadColumns(to.key, from, after,
                reinterpret_cast<float*>(shard.values(to)));
  } else if (set_values) {
    float values[kMaxTableWidth];
    ReadColumns(to.key, from, after, values);
    EncodeValues(options.value_type, values, after, shard.values(to));
  }
  const int64_t kept = std::min(before, after);
  for (int s = 0; kept > 0 && s < slot_layout.count(); ++s) {
    std::copy_n(shard.slots(*from) + s * before, kept,
                shard.slots(to) + s * after);
  }
  slot_layout.Fill(kept, after, shard.slots(to));
  shard.counters(to) = from != nullptr
                           ? shard.counters(*from)
                           : Counters{0, 0, static_cast<uint32_t>(step)};
}

Cell* TableState::Insert(int64_t key, int blocks) {
  Shard& shard = ShardOf(key);
  const uint32_t row = shard.pools[blocks].Allocate();
  Cell* const cell = shard.index.Insert(
      {key, row, static_cast<uint8_t>(blocks), 0, false, true});
  FillRow(nullptr, *cell);
  return cell;
}

void TableState::SetStored(Cell& cell, int blocks) {
  if (cell.stored == blocks) return;
  Shard& shard = ShardOf(cell.key);
  Cell moved = cell;
  moved.row = shard.pools[blocks].Allocate();
  moved.stored = static_cast<uint8_t>(blocks);
  FillRow(&cell, moved);
  shard.pools[cell.stored].Free(cell.row);
  cell = moved;
}

void TableState::SetRule(const SlotLayout& layout) {
  if (!layout.SameRule(slot_layout)) {
    std::vector<MappedArray<float>> arrays;
    for (const Shard& shard : shards) {
      for (int blocks = 0; blocks <= options.max_stored(); ++blocks) {
        arrays.push_back(shard.pools[blocks].MakeSlots(options.columns(blocks) *
                                                       layout.count()));
      }
    }
    if (budget) {
      MappedArray<float> wide = budget->wide.MakeSlots(layout);
      budget->narrow.slots = budget->narrow.MakeSlots(layout);
      budget->wide.slots = std::move(wide);
    }
    auto array = arrays.begin();
    for (Shard& shard : shards) {
      for (int blocks = 0; blocks <= options.max_stored(); ++blocks) {
        RowPool& pool = shard.pools[blocks];
        const int64_t columns = options.columns(blocks);
        pool.SetSlots(std::move(*array++), columns * layout.count());
        for (int64_t row = 0; row < pool.end(); ++row)
          layout.Fill(0, columns, pool.slots(row));
      }
    }
    ++scans;
    journal.Forget(step);
  }
  slot_layout = layout;
}

}  // namespace bhe
