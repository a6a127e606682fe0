// One optimizer step on a table with a budget.
#ifndef BHE_CORE_BUDGET_UPDATE_H_
#define BHE_CORE_BUDGET_UPDATE_H_

#include <cstdint>

#include "cc/core/table_update.h"

namespace bhe {

// As ApplyUpdate. A column's gradient goes to the key's own row if that has the
// column, and otherwise to the shared rows that it was read from.
void ApplyBudgetUpdate(const Executor& executor, const Update& update,
                       TableState& state);

// A constraint acts on stored rows, after the step. These two copy out and back
// the rows that `keys` can have changed, each padded with zeros to the table's
// width. A value that has changed in between is left alone.
int64_t CountStoredRows(const TableState& state, int64_t num_keys);
void GetStoredRows(const TableState& state, const int64_t* keys,
                   int64_t num_keys, float* rows);
void SetStoredRows(const int64_t* keys, int64_t num_keys, const float* before,
                   const float* after, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_UPDATE_H_
