// Setting keys' vectors by hand, in a table with a budget.
#ifndef BHE_CORE_BUDGET_WARM_START_H_
#define BHE_CORE_BUDGET_WARM_START_H_

#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/table/state.h"

namespace bhe {

// These keys and those that are there keep the columns that save the most
// error, and the shared rows learn what they can of the rest (approximation.h).
// `counts` may be null. A key that comes twice takes its last vector.
//
// If memory runs out, the table is sound, but these keys may have no rows.
void WarmStart(const Executor& executor, const int64_t* keys, int64_t num_keys,
               const float* vectors, const float* counts, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_WARM_START_H_
