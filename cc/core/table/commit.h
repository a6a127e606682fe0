// One optimizer step on the keys of a gradient, under any width policy.
#ifndef BHE_CORE_TABLE_COMMIT_H_
#define BHE_CORE_TABLE_COMMIT_H_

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

}  // namespace bhe

#endif  // BHE_CORE_TABLE_COMMIT_H_
