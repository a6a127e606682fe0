// What decides how wide each key's row is, and what the key reads beyond it.
//
//   policy            a key's width follows      unstored columns read
//   ExplicitPolicy    the lookups' blocknums     initial values
//   FrequencyPolicy   its rank by frequency      initial values
//   BudgetPolicy      what a byte budget buys    shared rows, which are trained
//
// The lookup and the commit are the same code for all, over these calls.
#ifndef BHE_CORE_TABLE_WIDTH_POLICY_H_
#define BHE_CORE_TABLE_WIDTH_POLICY_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "cc/core/store/row_store.h"
#include "cc/core/training/update.h"

namespace bhe {

struct TableState;

// One step's update of the trained values that unstored columns read.
class SharedUpdate {
 public:
  virtual ~SharedUpdate() = default;
  // `rows` are those of the gradient's keys. It runs beside their update, and
  // must not throw.
  virtual void Apply(Isa isa, const SparseGradient& gradient,
                     const FinalGradient& final_gradient,
                     const std::vector<Row>& rows, const UpdateRule& rule) = 0;
};

class WidthPolicy : public ColumnSource {
 public:
  // The columns of each of the store's size classes.
  virtual std::vector<int64_t> SizeClasses() const = 0;

  // A lookup.

  // The blocks that a key reads if the lookup does not say. It may have no row.
  BHE_INLINE int BlocksRead(Row row) const {
    if (!row) return min_blocks_;
    const int blocks = std::max<int>(row.earned_blocks(), min_blocks_);
    return reads_counters_ ? std::max(blocks, BlocksFor(row.counters()))
                           : blocks;
  }
  // Asks for the memory that ReadUnstored needs for a key with no row.
  virtual void PrefetchUnstored(int64_t /*key*/) const {}

  // Slots.

  // Gives the store, and any shared rows, these slots. It does all or nothing.
  virtual void SetSlotLayout(SlotLayout layout, const SlotSources& sources,
                             RowStore& store) {
    store.SetSlotLayout(std::move(layout), sources);
  }
  // Copies slots from the shared rows of another policy with the same options.
  virtual void CopySharedSlots(const WidthPolicy&, const SlotSources&) {}

  // A commit, in this order.

  // Null if there are no shared rows. The rule's slots start at `first_slot`.
  virtual std::unique_ptr<SharedUpdate> PrepareSharedUpdate(
      int64_t /*num_keys*/, int /*first_slot*/) {
    return nullptr;
  }
  // Gives the gradient's keys the rows that they are due, which changes no
  // lookup, and returns each key's row or none.
  virtual std::vector<Row> Admit(const Executor& executor,
                                 const SparseGradient& gradient,
                                 TableState& state) = 0;
  // Hears of rows that `step` has just updated, and how often each key
  // occurred. Threads call it at once with different rows. It must not throw.
  virtual void NoteUpdated(const Row* /*rows*/, const float* /*occurrences*/,
                           int64_t /*count*/, int64_t /*step*/) const {}
  // Narrows and evicts whatever is due after the step.
  virtual void FinishStep(const Executor& executor, TableState& state) = 0;

 protected:
  // With `reads_counters`, BlocksRead also asks BlocksFor.
  explicit WidthPolicy(int min_blocks, bool reads_counters = false)
      : min_blocks_(min_blocks), reads_counters_(reads_counters) {}

 private:
  virtual int BlocksFor(const Counters&) const { return 0; }

  int min_blocks_;
  bool reads_counters_;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_WIDTH_POLICY_H_
