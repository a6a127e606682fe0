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

// How many keys of a pass that is spread over steps one step may visit, if it
// has so many of its own.
inline double KeysToVisit(int64_t large_from, int64_t step_keys) {
  return std::max<double>(large_from, 4. * step_keys);
}

// One step's update of the trained values that unstored columns read.
class SharedUpdate {
 public:
  virtual ~SharedUpdate() = default;
  // `rows` are those of the gradient's keys. It must not throw.
  virtual void Apply(const SparseGradient& gradient,
                     const FinalGradient& final_gradient,
                     const std::vector<Row>& rows, const UpdateRule& rule) = 0;
};

class WidthPolicy : public ColumnSource {
 public:
  // The columns of each of the store's size classes.
  virtual std::vector<int64_t> SizeClasses() const = 0;

  // What a policy reads of a row, beyond its values.
  enum class Reads { kCount, kNotes, kNotesAndCounters };
  bool needs_only_counts() const { return reads_ == Reads::kCount; }

  // A lookup.

  // The blocks that a key reads if the lookup does not say. It may have no row.
  BHE_INLINE int BlocksRead(Row row) const {
    if (!row || needs_only_counts()) return min_blocks_;
    if (IsOutdated(row)) return BlocksOfOutdated(row);
    const int blocks = std::max<int>(row.earned_blocks(), min_blocks_);
    return reads_ == Reads::kNotesAndCounters
               ? std::max(blocks, BlocksFor(row.counters()))
               : blocks;
  }
  // Asks for the memory that ReadUnstored needs for a key with no row.
  virtual void PrefetchUnstored(int64_t /*key*/) const {}

  // Folds reach the rows of a large table over many steps. Until then a row
  // is outdated, and only BlocksRead, ColumnsStored and a commit may see it.

  bool has_outdated_rows() const { return has_outdated_rows_; }
  BHE_INLINE bool IsOutdated(Row row) const {
    return !needs_only_counts() && row.mark() != mark_;
  }
  virtual int64_t ColumnsStored(Row row) const { return row.columns(); }
  // Brings about so many rows up to date, which changes no result.
  virtual void CatchUp(const Executor&, double /*most_keys*/, TableState&) {}

  // Hears of a row that is about to go. It must not throw.
  virtual void NoteErasing(Row) {}

  // Slots.

  // Gives the store, and any shared rows, these slots. It does all or nothing.
  virtual void SetSlotLayout(SlotLayout layout, const SlotSources& sources,
                             RowStore& store) {
    store.SetSlotLayout(std::move(layout), sources);
  }
  // Copies slots from the shared rows of another policy with the same options.
  virtual void CopySharedSlots(const WidthPolicy&, const SlotSources&,
                               const SlotLayout&) {}

  // A commit, in this order.

  // Null if there are no shared rows. The rule's slots come after `before`.
  virtual std::unique_ptr<SharedUpdate> PrepareSharedUpdate(
      const Executor&, int64_t /*num_keys*/, SlotCount /*before*/) {
    return nullptr;
  }
  // Gives the gradient's keys the rows that they are due, which changes no
  // lookup, and returns each key's row or none.
  virtual std::vector<Row> Admit(const Executor& executor,
                                 const SparseGradient& gradient,
                                 TableState& state) = 0;
  // Hears that `step` has just updated the rows of the gradient's keys from
  // `begin` to `end`. Threads call it at once for different keys. It must not
  // throw.
  virtual void NoteUpdated(const SparseGradient&,
                           const std::vector<Row>& /*rows*/, int64_t /*begin*/,
                           int64_t /*end*/, int64_t /*step*/) {}
  // Narrows and evicts whatever is due after the step.
  virtual void FinishStep(const Executor& executor, TableState& state) = 0;

 protected:
  // With kNotesAndCounters, BlocksRead also asks BlocksFor.
  explicit WidthPolicy(int min_blocks, Reads reads)
      : min_blocks_(min_blocks), reads_(reads) {}

  // That of the rows that are up to date.
  uint8_t mark_ = 1;
  bool has_outdated_rows_ = false;

 private:
  virtual int BlocksOfOutdated(Row) const { return 0; }
  virtual int BlocksFor(const Counters&) const { return 0; }

  int min_blocks_;
  Reads reads_;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_WIDTH_POLICY_H_
