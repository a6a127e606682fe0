// The stored rows of a table with a budget, for a constraint and for freezing.
#ifndef BHE_CORE_BUDGET_STORED_ROWS_H_
#define BHE_CORE_BUDGET_STORED_ROWS_H_

#include <cstdint>

#include "cc/core/table/state.h"

namespace bhe {

// A constraint acts on stored rows, after the step. These copy out and back the
// rows that `keys` can have changed, each padded with zeros to the table's
// width. A value that has changed in between is left alone.
int64_t CountStoredRows(const TableState& state, int64_t num_keys);
void GetStoredRows(const TableState& state, const int64_t* keys,
                   int64_t num_keys, float* rows);
void SetStoredRows(const int64_t* keys, int64_t num_keys, const float* before,
                   const float* after, TableState& state);

// Writes each key's hash and its own values, the narrowest rows first and among
// those the hottest.
void PackOwnRows(const TableState& state, int64_t* hashes, float* values);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_STORED_ROWS_H_
