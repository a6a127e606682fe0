// The gradient of the fused lookup with respect to its matrix.
//
// Each distinct row is summed by one thread, in an order that the batch alone
// decides. So there are no atomics, and any thread count gives the same bits.
#ifndef BHE_CORE_HASHED_LOOKUP_GRADIENT_H_
#define BHE_CORE_HASHED_LOOKUP_GRADIENT_H_

#include "cc/core/base/executor.h"
#include "cc/core/hashed/distinct_rows.h"
#include "cc/core/hashed/lookup.h"

namespace bhe {

// `upstream` has the shape of the lookup's output, and `distinct` was made
// from the same scheme and keys. Fills `gradient`: [distinct.size(), width].
template <typename T>
void LookupGradient(const Executor& executor, const LookupPlan& plan,
                    const LookupInputs<T>& inputs, const DistinctRows& distinct,
                    const T* upstream, T* gradient);

}  // namespace bhe

#endif  // BHE_CORE_HASHED_LOOKUP_GRADIENT_H_
