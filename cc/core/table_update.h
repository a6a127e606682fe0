// One optimizer step on the keys of a gradient.
#ifndef BHE_CORE_TABLE_UPDATE_H_
#define BHE_CORE_TABLE_UPDATE_H_

#include "cc/core/executor.h"
#include "cc/core/sparse_gradient.h"
#include "cc/core/table_state.h"

namespace bhe {

// The matrices are [gradient->size(), width], in the order of the gradient's
// keys, and may be null. They let the caller run any regularizer or constraint
// on a preview, and still commit in one piece.
struct Update {
  ScaledGradient sum;
  RuleSettings settings;
  const float* extra_gradient = nullptr;  // Added before clipping.
  // A preview's result, and then that under the constraint: two matrices. The
  // change between them is made to the rule's result, which differs from the
  // preview's only if another thread has committed since.
  const float* constrained = nullptr;
  // For a table with no values of its own: the keys' rows, updated in place.
  float* rows = nullptr;
};

// Writes each key's blocks, stored or read, before and after the rule, padded
// with zeros. It changes nothing. With a budget, only `before` has a meaning.
void PreviewUpdate(const Executor& executor, const TableState& state,
                   const Update& update, float* before, float* after);

// Inserts what is new, applies the rule, counts the keys and ends the step. If
// memory runs out, no value has changed.
void ApplyUpdate(const Executor& executor, const Update& update,
                 TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_UPDATE_H_
