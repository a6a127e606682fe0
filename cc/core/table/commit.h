// One optimizer step on the keys of a gradient, under any width policy.
#ifndef BHE_CORE_TABLE_COMMIT_H_
#define BHE_CORE_TABLE_COMMIT_H_

#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/table/state.h"
#include "cc/core/training/update.h"

namespace bhe {

// Writes each key's blocks, stored or read, before and after the rule, padded
// with zeros. It changes nothing. Where a key reads shared rows, only `before`
// has a meaning.
void PreviewUpdate(const Executor& executor, const TableState& state,
                   const Update& update, float* before, float* after);

// Admits the keys, applies the rule and counts the step. A column's gradient
// goes to the key's own row if that has the column, and otherwise to the shared
// rows that it was read from. If memory runs out, no value has changed.
void ApplyUpdate(const Executor& executor, const Update& update,
                 TableState& state);

// One call of an optimizer that takes several batches for a step. If the step
// is not due, it keeps `terms` and returns none. Otherwise it returns all terms
// of the step, and keeps the earlier ones until the commit.
// `version_1_receipts` is the optimizer's own accumulator.
std::vector<ScaledGradient> Accumulate(const Update& update,
                                       const std::vector<ScaledGradient>& terms,
                                       const float* version_1_receipts,
                                       TableState& state);

// A call with no gradient. If a load has left the optimizer with two states,
// this drops the one that it does not want.
void Settle(const Update& update, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_COMMIT_H_
