// The part of a snapshot that only a table with a budget has. docs/saving.md
// describes the format.
#ifndef BHE_CORE_BUDGET_SNAPSHOT_H_
#define BHE_CORE_BUDGET_SNAPSHOT_H_

#include <cmath>
#include <cstdint>
#include <deque>

#include "cc/core/snapshot_chunk.h"
#include "cc/core/table_state.h"

namespace bhe {

// The payload of the first chunk.
struct BudgetHeader {
  int64_t memory;
  int64_t wide_block_rows;
  int64_t narrow_block_rows;
  int64_t sketch_size;
  BudgetGauges gauges;

  static BudgetHeader Of(const TableState& state) {
    const Budget& budget = *state.budget;
    return {state.options.memory, budget.wide.block_rows,
            budget.narrow.block_rows, budget.sketch.size(), budget.gauges};
  }

  // Gives the budget of `state` these gauges, and arrays of these sizes.
  void Shape(TableState& state) const {
    RequireSound(wide_block_rows >= 1 && wide_block_rows <= 256 &&
                 (wide_block_rows & (wide_block_rows - 1)) == 0 &&
                 narrow_block_rows >= 0 && narrow_block_rows <= memory &&
                 narrow_block_rows % 2 == 0 && sketch_size >= 0 &&
                 sketch_size <= memory &&
                 (sketch_size > 0 || gauges.price == 0));
    for (const double gauge :
         {gauges.price, gauges.since_halving, gauges.seen, gauges.missed}) {
      RequireSound(gauge >= 0 && std::isfinite(gauge));
    }
    Budget& budget = *state.budget;
    budget.wide = SharedRows(kWideBlocks, wide_block_rows,
                             state.options.width(), state.slot_layout);
    if (narrow_block_rows > 0) {
      budget.narrow =
          SharedRows(kNarrowBlocks, narrow_block_rows, 1, state.slot_layout);
    }
    budget.sketch.Allocate(sketch_size);
    budget.gauges = gauges;
  }
};
static_assert(sizeof(BudgetHeader) == 64);

// The bytes of a budget's arrays that are still to be written or read.
class BudgetArrays {
 public:
  struct Piece {
    char* data;
    size_t size;
  };

  BudgetArrays() = default;
  explicit BudgetArrays(const TableState& state) {
    if (!state.budget) return;
    for (const SharedRows* rows :
         {&state.budget->wide, &state.budget->narrow}) {
      const int64_t count = rows->rows * rows->width;
      Add(rows->values.data(), count);
      Add(rows->slots.data(), count * state.slot_layout.count());
    }
    Add(state.budget->sketch.data(), state.budget->sketch.size());
  }

  bool empty() const { return pieces_.empty(); }

  // The next bytes of one array.
  Piece Take(size_t most) {
    Piece& rest = pieces_.front();
    const Piece taken{rest.data, std::min(rest.size, most)};
    rest = {rest.data + taken.size, rest.size - taken.size};
    if (rest.size == 0) pieces_.pop_front();
    return taken;
  }

 private:
  template <typename T>
  void Add(T* data, int64_t count) {
    if (count > 0)
      pieces_.push_back({reinterpret_cast<char*>(data), count * sizeof(T)});
  }

  std::deque<Piece> pieces_;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_SNAPSHOT_H_
