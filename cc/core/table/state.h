// All that a table knows, with no locking: Table adds that. It is a store of
// rows, and a policy that decides their widths.
#ifndef BHE_CORE_TABLE_STATE_H_
#define BHE_CORE_TABLE_STATE_H_

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "cc/core/store/row_store.h"
#include "cc/core/table/initial_values.h"
#include "cc/core/table/journal.h"
#include "cc/core/table/options.h"
#include "cc/core/table/width_policy.h"
#include "cc/core/training/optimizers.h"
#include "cc/core/training/version_1_receipts.h"

namespace bhe {

struct TableState {
  // `initial` is [kInitialRows, width]. Throws on impossible options.
  TableState(const TableOptions& options, uint64_t seed, const float* initial);

  // The policy if it is of this kind, or else null.
  template <typename Kind>
  Kind* policy_as() const {
    return dynamic_cast<Kind*>(policy.get());
  }
  // The steps since a key was last updated.
  int64_t Idle(const Counters& counters) const {
    return static_cast<uint32_t>(step) - counters.last_step;
  }

  // Writes the first `columns` columns of `key`, which may have no row: the
  // stored ones, and then what the policy gives.
  void Read(int64_t key, Row row, int64_t columns, float* to) const;

  // Of the gradients that wait for the end of an accumulated step.
  int64_t AccumulatedBytes() const;

  // Forgets the keys, and tells the journal. It needs no memory.
  void Erase(const int64_t* keys, int64_t count);
  // What Erase does for each row, for those who erase through the store.
  void NoteErasing(Row row);
  // Gives the rows the slots of these optimizers. It does all or nothing.
  void SetOptimizers(OptimizersChange change);
  // Makes sure that `optimizer` has a state, and returns its index.
  int Claim(const Optimizer& optimizer);
  // Takes over the states of `live` that its optimizers may still want.
  void KeepOptimizersOf(const TableState& live, bool weights_only);

  TableOptions options;
  std::unique_ptr<const InitialValues> initial;
  std::unique_ptr<WidthPolicy> policy;
  RowStore store;
  Optimizers optimizers;
  // From a file of version 1, until the table is next trained.
  std::vector<NumberedGradient> version_1_gradients;
  int64_t step = 0;
  int64_t evictions = 0;
  // Changes made by hand since the last step. They order its deltas.
  int64_t edits = 0;
  Journal journal;
  // Passes over the whole table, at once or spread over steps. Not saved.
  int64_t scans = 0;
};

// Loading swaps two states, which must not stop halfway.
static_assert(std::is_nothrow_swappable_v<TableState>);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_STATE_H_
