// Every input and output is in device memory. The gradients do not look for bad
// keys or splits, as their forward pass has; they only stay in bounds.
#include "cc/cuda/lookup.h"
#include "cc/cuda/lookup_gradient.h"
#include "cc/kernels/gpu/gpu_kernel.h"
#include "cc/kernels/hash_kernels.h"
#include "cc/kernels/lookup_inputs.h"
#include "tensorflow/core/util/determinism.h"

namespace bhe {
namespace {

template <typename T>
using Call = LookupCall<T, cuda::Keys>;

template <typename T>
absl::Status Forward(OpKernelContext* context, const cuda::Stream& stream,
                     const Call<T>& call) {
  cuda::CheckKeysAndBags(stream, call.plan.scheme, call.inputs.keys,
                         call.inputs.bags);
  T* output;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, call.output_shape, &output));
  cuda::Lookup(stream, call.plan, call.inputs, output);
  return absl::OkStatus();
}

// Makes the last output: the sums of `rows`.
template <typename T>
absl::Status OutputSums(OpKernelContext* context, const cuda::Stream& stream,
                        const Call<T>& call, const cuda::GradientRows& rows) {
  const T* const upstream = call.Upstream(context);
  T* sums;
  TF_RETURN_IF_ERROR(AllocateOutput(context, context->num_outputs() - 1,
                                    {rows.size, call.inputs.width}, &sums));
  cuda::LookupGradient(stream, call.plan, call.inputs, rows, upstream,
                       tensorflow::OpDeterminismRequired(), sums);
  return absl::OkStatus();
}

template <typename T>
absl::Status Backward(OpKernelContext* context, const cuda::Stream& stream,
                      const Call<T>& call) {
  const auto rows =
      cuda::GradientRows::Cheapest(stream, call.plan.scheme, call.inputs.keys,
                                   call.inputs.width * sizeof(T));
  int64_t* numbers;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {rows.size}, &numbers));
  rows.Write(stream, numbers);
  return OutputSums(context, stream, call, rows);
}

// The gradient in the shape of the table.
absl::Status DenseBackward(OpKernelContext* context, const cuda::Stream& stream,
                           const Call<float>& call) {
  return OutputSums(context, stream, call,
                    cuda::GradientRows::All(call.inputs.matrix_rows));
}

// REGISTER_KERNEL_BUILDER needs to see the word Name, so this expands it first.
#define BHE_REGISTER(builder, ...) REGISTER_KERNEL_BUILDER(builder, __VA_ARGS__)
#define BHE_REGISTER_TYPED(name, T, body)               \
  BHE_REGISTER(BHE_ON_GPU(name).TypeConstraint<T>("T"), \
               LookupKernelOn<GpuKernel, T, kLookupAttrs, body<T>>)

BHE_REGISTER(BHE_ON_GPU("BheHashIds"), HashIdsKernel<GpuKernel>);
BHE_REGISTER(BHE_ON_GPU("BheBinaryCodeHash"), BinaryCodeHashKernel<GpuKernel>);
BHE_REGISTER_TYPED("BheLookup", float, Forward);
BHE_REGISTER_TYPED("BheLookup", double, Forward);
BHE_REGISTER_TYPED("BheLookupGrad", float, Backward);
BHE_REGISTER_TYPED("BheLookupGrad", double, Backward);
BHE_REGISTER(BHE_ON_GPU("BheExpand"),
             LookupKernelOn<GpuKernel, float, kExpandAttrs, Forward<float>>);
BHE_REGISTER(BHE_ON_GPU("BheExpandGrad"),
             LookupKernelOn<GpuKernel, float, kExpandAttrs, DenseBackward>);

}  // namespace
}  // namespace bhe
