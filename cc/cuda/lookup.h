// The fused lookup on a GPU. It adds in the CPU's order, and gives its values.
#ifndef BHE_CUDA_LOOKUP_H_
#define BHE_CUDA_LOOKUP_H_

#include "cc/core/hashed/lookup.h"
#include "cc/cuda/keys.h"
#include "cc/cuda/stream.h"

namespace bhe::cuda {

template <typename T>
using Inputs = LookupInputs<T, Keys>;

// The sizes must have passed CheckLookupSizes. No value of a key or a split can
// lead out of bounds, so CheckKeysAndBags is needed only to report them.
template <typename T>
void Lookup(const Stream& stream, const LookupPlan& plan,
            const Inputs<T>& inputs, T* output);

}  // namespace bhe::cuda

#endif  // BHE_CUDA_LOOKUP_H_
