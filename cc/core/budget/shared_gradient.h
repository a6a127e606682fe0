// Training the shared rows of a table with a budget.
#ifndef BHE_CORE_BUDGET_SHARED_GRADIENT_H_
#define BHE_CORE_BUDGET_SHARED_GRADIENT_H_

#include <cstdint>
#include <memory>

#include "cc/core/budget/shared_rows.h"
#include "cc/core/table/width_policy.h"

namespace bhe {

// With all the memory that a step of `num_keys` keys needs. The rule's slots
// start at `first_slot`.
std::unique_ptr<SharedUpdate> MakeSharedGradient(SharedRows& shared,
                                                 int64_t num_keys,
                                                 int first_slot);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_SHARED_GRADIENT_H_
