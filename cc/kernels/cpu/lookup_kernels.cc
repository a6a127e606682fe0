#include <algorithm>
#include <memory>

#include "cc/core/hashed/distinct_rows.h"
#include "cc/core/hashed/lookup.h"
#include "cc/core/hashed/lookup_gradient.h"
#include "cc/kernels/cpu/core_kernel.h"
#include "cc/kernels/cpu/recycled_output.h"
#include "cc/kernels/cpu/table_kernel.h"
#include "cc/kernels/lookup_inputs.h"

namespace bhe {
namespace {

template <typename T>
absl::Status Forward(OpKernelContext* context, const Executor& executor,
                     const LookupCall<T>& call) {
  CheckLookup(call.plan, call.inputs);
  T* output;
  TF_RETURN_IF_ERROR(
      AllocateRecycledOutput(context, 0, call.output_shape, &output));
  Lookup(executor, call.plan, call.inputs, output);
  return absl::OkStatus();
}

template <typename T>
absl::Status AnchoredForward(OpKernelContext* context, const Executor& executor,
                             const LookupCall<T>& call) {
  tensorflow::core::RefCountPtr<TableResource> slots;
  TF_RETURN_IF_ERROR(FindResource(context, context->num_inputs() - 2, slots));
  CheckAnchor(slots->table, context);
  return Forward(context, executor, call);
}

template <typename T>
absl::Status Backward(OpKernelContext* context, const Executor& executor,
                      const LookupCall<T>& call) {
  CheckLookup(call.plan, call.inputs);
  const T* const upstream = call.Upstream(context);
  const DistinctRows distinct(executor, call.plan.scheme, call.inputs.keys);
  int64_t* rows;
  T* values;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {distinct.size()}, &rows));
  TF_RETURN_IF_ERROR(AllocateOutput(
      context, 1, {distinct.size(), call.inputs.width}, &values));
  std::copy_n(distinct.rows(), distinct.size(), rows);
  LookupGradient(executor, call.plan, call.inputs, distinct, upstream, values);
  return absl::OkStatus();
}

// The gradient in the shape of the table.
absl::Status DenseBackward(OpKernelContext* context, const Executor& executor,
                           const LookupCall<float>& call) {
  CheckLookup(call.plan, call.inputs);
  const float* const upstream = call.Upstream(context);
  const int64_t width = call.inputs.width;
  float* gradient;
  TF_RETURN_IF_ERROR(
      AllocateOutput(context, 0, context->input(0).shape(), &gradient));
  const DistinctRows distinct(executor, call.plan.scheme, call.inputs.keys);
  const std::unique_ptr<float[]> sums(new float[distinct.size() * width]);
  LookupGradient(executor, call.plan, call.inputs, distinct, upstream,
                 sums.get());
  std::fill_n(gradient, call.inputs.matrix_rows * width, 0.f);
  for (int64_t i = 0; i < distinct.size(); ++i) {
    std::copy_n(sums.get() + i * width, width,
                gradient + distinct.rows()[i] * width);
  }
  return absl::OkStatus();
}

#define BHE_REGISTER_TYPED(name, T, body)                   \
  REGISTER_KERNEL_BUILDER(                                  \
      Name(name).Device(DEVICE_CPU).TypeConstraint<T>("T"), \
      LookupKernelOn<CoreKernel, T, kLookupAttrs, body<T>>)

BHE_REGISTER_TYPED("BheLookup", float, Forward);
BHE_REGISTER_TYPED("BheLookup", double, Forward);
BHE_REGISTER_TYPED("BheAnchoredLookup", float, AnchoredForward);
BHE_REGISTER_TYPED("BheLookupGrad", float, Backward);
BHE_REGISTER_TYPED("BheLookupGrad", double, Backward);
BHE_REGISTER_CPU(
    "BheExpand",
    LookupKernelOn<CoreKernel, float, kExpandAttrs, Forward<float>>);
BHE_REGISTER_CPU(
    "BheExpandGrad",
    LookupKernelOn<CoreKernel, float, kExpandAttrs, DenseBackward>);

}  // namespace
}  // namespace bhe
