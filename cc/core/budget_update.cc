#include "cc/core/budget_update.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "cc/core/budget_upkeep.h"
#include "cc/core/distinct_keys.h"
#include "cc/core/final_gradient.h"
#include "cc/core/table_lookup.h"
#include "cc/core/tile.h"

namespace bhe {
namespace {

constexpr int64_t kPrefetchKeys = 8;

// The sums for the shared rows. They are added in the order of the keys, on one
// thread, so that any number of threads gives the same bits.
class SharedGradient {
 public:
  SharedGradient(Budget& budget, int64_t num_keys)
      : budget_(budget),
        wide_(budget.wide.rows * budget.wide.width),
        touched_(budget.wide.rows) {
    if (budget.narrow.rows == 0) return;
    terms_.reserve(kNarrowBlocks * num_keys);
    cells_.reset(new int32_t[2 * kNarrowBlocks * num_keys]);
    narrow_.reset(new Distinct[kNarrowBlocks * num_keys]);
  }

  // Takes the columns from `begin` on.
  BHE_INLINE void Add(int64_t key, int64_t begin,
                      const float* __restrict gradient) {
    const uint64_t hash = budget_.HashOf(key);
    const int64_t width = budget_.wide.width;
    for (int block = 0; block < kWideBlocks; ++block) {
      const int64_t row = budget_.WideRow(hash, block);
      touched_[row] = true;
      float* __restrict const sum = &wide_[row * width];
      // From 0, as loads that overlap earlier stores in part would stall.
      for (int32_t c = 0; c < static_cast<int32_t>(width); ++c)
        sum[c] += c >= static_cast<int32_t>(begin) ? gradient[c] : 0;
    }
    if (begin > 0 || budget_.narrow.rows == 0) return;
    for (int block = 0; block < kNarrowBlocks; ++block)
      terms_.push_back({budget_.NarrowRow(hash, block), gradient[0], 0, 0});
  }

  BHE_INLINE void Apply(const UpdateRule& rule, int num_slots) {
    const SharedRows &wide = budget_.wide, &narrow = budget_.narrow;
    for (int64_t row = 0; row < wide.rows; ++row) {
      if (!touched_[row]) continue;
      rule.Apply(&wide_[row * wide.width], wide.width, wide.row(row),
                 wide.slots.data() + row * wide.width * num_slots, wide.width);
    }
    // Side by side, narrow rows make one long row for the rule.
    const int32_t count =
        NumberKeys(terms_.data(), terms_.size(), cells_.get(), narrow_.get());
    constexpr int kChunk = 128;
    for (int32_t first = 0; first < count; first += kChunk) {
      const int size = std::min(kChunk, count - first);
      float sums[kChunk], values[kChunk], slots[kMaxSlots * kChunk];
      const auto slots_of = [&](int i) {
        return narrow.slots.data() + narrow_[first + i].key * num_slots;
      };
      for (int i = 0; i < size; ++i) {
        sums[i] = narrow_[first + i].count;
        values[i] = narrow.values.data()[narrow_[first + i].key];
        for (int s = 0; s < num_slots; ++s)
          slots[s * kChunk + i] = slots_of(i)[s];
      }
      rule.Apply(sums, size, values, slots, kChunk);
      for (int i = 0; i < size; ++i) {
        narrow.values.data()[narrow_[first + i].key] = values[i];
        for (int s = 0; s < num_slots; ++s)
          slots_of(i)[s] = slots[s * kChunk + i];
      }
    }
  }

 private:
  // To NumberKeys, a narrow row is a key and its gradient is a count.
  struct Term {
    int64_t key;
    float count;
    int32_t blocks, place;
  };

  Budget& budget_;
  std::vector<float> wide_;
  std::vector<char> touched_;
  std::vector<Term> terms_;
  std::unique_ptr<int32_t[]> cells_;
  std::unique_ptr<Distinct[]> narrow_;
};

// Calls `visit(values, count)` CountStoredRows times. A row that does not exist
// has a count of 0, so that a step in between shifts nothing.
template <typename Visit>
void ForEachStoredRow(const TableState& state, const int64_t* keys,
                      int64_t num_keys, const Visit& visit) {
  const Budget& budget = *state.budget;
  const Shard& shard = state.shards[0];
  for (int64_t row = 0; row < budget.wide.rows; ++row)
    visit(budget.wide.row(row), budget.wide.width);
  for (const int64_t* key = keys; key != keys + num_keys; ++key) {
    const Cell* const cell = shard.index.Find(*key);
    visit(cell ? reinterpret_cast<float*>(shard.values(*cell)) : nullptr,
          cell ? state.options.columns(cell->stored) : 0);
    for (int block = 0; block < kNarrowBlocks; ++block) {
      visit(budget.narrow.row(budget.NarrowRow(budget.HashOf(*key), block)),
            budget.narrow.width);
    }
  }
}

}  // namespace

void ApplyBudgetUpdate(const Executor& executor, const Update& update,
                       TableState& state) {
  if (update.constrained != nullptr)
    Refuse("a table with a budget takes its constraint after the commit");
  const SparseGradient& gradient = *update.sum.gradient;
  const TableOptions& options = state.options;
  const int64_t width = options.width();
  const FinalGradient final_gradient(update, width);
  state.SetRule(SlotLayout::For(update.settings));
  SharedGradient shared(*state.budget, gradient.size());
  const std::vector<Cell*> cells = Admit(executor, gradient, state);

  const UpdateRule rule(update.settings, ++state.step);
  const Shard& shard = state.shards[0];
  const auto update_own = [&](int64_t begin, int64_t end) {
    Dispatch(executor.isa(), [&](auto) BHE_INLINE {
      float buffer[kMaxTableWidth];
      for (int64_t i = begin; i < end; ++i) {
        if (const Cell* later =
                i + kPrefetchKeys < end ? cells[i + kPrefetchKeys] : nullptr) {
          const RowPool& pool = shard.pool(*later);
          PrefetchRow(pool.values(0), later->row, pool.value_bytes());
          PrefetchRow(pool.slots(0), later->row, pool.slot_floats());
        }
        if (cells[i] == nullptr || gradient.blocks[i] == 0) continue;
        const int64_t own = options.columns(cells[i]->stored);
        rule.Apply(final_gradient.Get(i, buffer), own,
                   reinterpret_cast<float*>(shard.values(*cells[i])),
                   shard.slots(*cells[i]), own);
      }
    });
  };
  const auto update_shared = [&] {
    Dispatch(executor.isa(), [&](auto) BHE_INLINE {
      float buffer[kMaxTableWidth];
      for (int64_t i = 0; i < gradient.size(); ++i) {
        const int64_t own = cells[i] ? options.columns(cells[i]->stored) : 0;
        if (own < width && gradient.blocks[i] > 0)
          shared.Add(gradient.keys[i], own, final_gradient.Get(i, buffer));
      }
      shared.Apply(rule, state.slot_layout.count());
    });
  };
  // Task 0 has the shared rows, and each other task a range of keys.
  constexpr int64_t kKeysPerTask = 1024;
  executor.Run(
      1 + (gradient.size() + kKeysPerTask - 1) / kKeysPerTask,
      executor.ThreadsFor(gradient.size() * (4. * width + kCostPerFind)),
      [&](int64_t task) {
        if (task == 0) return update_shared();
        update_own((task - 1) * kKeysPerTask,
                   std::min(task * kKeysPerTask, gradient.size()));
      });
}

int64_t CountStoredRows(const TableState& state, int64_t num_keys) {
  return state.budget->wide.rows + num_keys * (1 + kNarrowBlocks);
}

void GetStoredRows(const TableState& state, const int64_t* keys,
                   int64_t num_keys, float* rows) {
  const int64_t width = state.options.width();
  ForEachStoredRow(state, keys, num_keys, [&](float* values, int64_t count) {
    rows = std::fill_n(std::copy_n(values, count, rows), width - count, 0.f);
  });
}

void SetStoredRows(const int64_t* keys, int64_t num_keys, const float* before,
                   const float* after, TableState& state) {
  int64_t at = 0;
  ForEachStoredRow(state, keys, num_keys, [&](float* values, int64_t count) {
    for (int64_t c = 0; c < count; ++c) {
      if (values[c] == before[at + c]) values[c] = after[at + c];
    }
    at += state.options.width();
  });
}

}  // namespace bhe
