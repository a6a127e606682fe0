// Training the shared rows of a table with a budget.
#ifndef BHE_CORE_BUDGET_SHARED_GRADIENT_H_
#define BHE_CORE_BUDGET_SHARED_GRADIENT_H_

#include <cstdint>
#include <memory>

#include "cc/core/budget/shared_rows.h"
#include "cc/core/table/width_policy.h"

namespace bhe {

// With all the memory that a step of `num_keys` keys needs. The rule's slots
// come after `before`.
std::unique_ptr<SharedUpdate> MakeSharedGradient(const Executor& executor,
                                                 SharedRows& shared,
                                                 int64_t num_keys,
                                                 SlotCount before);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_SHARED_GRADIENT_H_
