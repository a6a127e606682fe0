// The gradient of the fused lookup with respect to its matrix, on a GPU.
#ifndef BHE_CUDA_LOOKUP_GRADIENT_H_
#define BHE_CUDA_LOOKUP_GRADIENT_H_

#include "cc/cuda/gradient_rows.h"
#include "cc/cuda/lookup.h"
#include "cc/cuda/stream.h"

namespace bhe::cuda {

// Fills `gradient`, which is [rows.size, width]; `rows` must hold those that
// the keys read. Sums are rounded in an order that changes from run to run,
// unless `deterministic`, which takes two passes and 12 bytes for each sum.
template <typename T>
void LookupGradient(const Stream& stream, const LookupPlan& plan,
                    const Inputs<T>& inputs, const GradientRows& rows,
                    const T* upstream, bool deterministic, T* gradient);

}  // namespace bhe::cuda

#endif  // BHE_CUDA_LOOKUP_GRADIENT_H_
