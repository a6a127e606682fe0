// Who gets a row of a table with a budget, and how wide.
#ifndef BHE_CORE_BUDGET_UPKEEP_H_
#define BHE_CORE_BUDGET_UPKEEP_H_

#include <vector>

#include "cc/core/executor.h"
#include "cc/core/sparse_gradient.h"
#include "cc/core/table_state.h"

namespace bhe {

// Counts the gradient's keys, and gives each the columns that it has earned,
// which changes no lookup. Returns their cells, null for those without a row.
std::vector<Cell*> Admit(const Executor& executor,
                         const SparseGradient& gradient, TableState& state);

// After a step: ages the counts, divides the budget between shared and own
// rows, and narrows or evicts keys until the table fits.
void KeepBudget(const Executor& executor, TableState& state);

// Only the squeeze, if one is due. A step that ran out of memory leaves it due.
void FitBudget(const Executor& executor, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_UPKEEP_H_
