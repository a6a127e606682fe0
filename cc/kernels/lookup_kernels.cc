#include <algorithm>

#include "cc/core/distinct_rows.h"
#include "cc/core/lookup.h"
#include "cc/core/lookup_gradient.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/core_kernel.h"
#include "cc/ops/attrs.h"

namespace bhe {
namespace {

using tensorflow::TensorShapeUtils;

// Checks the inputs that the lookup and its gradient share.
template <typename T>
class LookupKernelBase : public CoreKernel {
 public:
  explicit LookupKernelBase(OpKernelConstruction* context)
      : CoreKernel(context) {
    OP_REQUIRES_OK(context, ReadLookupAttrs(context, &attrs_));
  }

 protected:
  const LookupPlan& plan() const { return attrs_.plan; }

 private:
  virtual absl::Status RunChecked(OpKernelContext* context,
                                  const Executor& executor,
                                  const LookupInputs<T>& inputs,
                                  const TensorShape& output_shape) = 0;

  absl::Status Run(OpKernelContext* context, const Executor& executor) final {
    LookupInputs<T> inputs;
    const Tensor& table = context->input(0);
    CheckShape(table.dims() == 2, "table", table, "be a matrix");
    inputs.table = table.flat<T>().data();
    inputs.table_rows = table.dim_size(0);
    inputs.width = table.dim_size(1);

    const Tensor& keys = context->input(1);
    TensorShape shape = ReadBatch<T>(context, attrs_, inputs);
    if (const Tensor* features = OptionalInput(context, attrs_.features)) {
      CheckShape(TensorShapeUtils::EndsWith(keys.shape(), features->shape()),
                 "features", *features, "match the last axes of the IDs, ",
                 &keys.shape());
      inputs.keys.features = features->flat<int32_t>().data();
      inputs.keys.feature_period = features->NumElements();
    }

    CheckLookup(plan(), inputs);
    TF_RETURN_IF_ERROR(
        shape.AddDimWithStatus(plan().segments() * inputs.width));
    return RunChecked(context, executor, inputs, shape);
  }

  LookupAttrs attrs_;
};

template <typename T>
class LookupKernel : public LookupKernelBase<T> {
 public:
  using LookupKernelBase<T>::LookupKernelBase;

 private:
  absl::Status RunChecked(OpKernelContext* context, const Executor& executor,
                          const LookupInputs<T>& inputs,
                          const TensorShape& output_shape) override {
    Tensor* output;
    TF_RETURN_IF_ERROR(context->allocate_output(0, output_shape, &output));
    Lookup(executor, this->plan(), inputs, output->flat<T>().data());
    return absl::OkStatus();
  }
};

template <typename T>
class LookupGradKernel : public LookupKernelBase<T> {
 public:
  using LookupKernelBase<T>::LookupKernelBase;

 private:
  absl::Status RunChecked(OpKernelContext* context, const Executor& executor,
                          const LookupInputs<T>& inputs,
                          const TensorShape& output_shape) override {
    const Tensor& upstream = context->input(context->num_inputs() - 1);
    CheckShape(upstream.shape() == output_shape, "upstream", upstream,
               "have the shape of the output, ", &output_shape);
    const DistinctRows distinct(executor, this->plan().scheme, inputs.keys);
    Tensor* rows;
    Tensor* values;
    TF_RETURN_IF_ERROR(context->allocate_output(0, {distinct.size()}, &rows));
    TF_RETURN_IF_ERROR(
        context->allocate_output(1, {distinct.size(), inputs.width}, &values));
    std::copy_n(distinct.rows(), distinct.size(), rows->flat<int64_t>().data());
    LookupGradient(executor, this->plan(), inputs, distinct,
                   upstream.flat<T>().data(), values->flat<T>().data());
    return absl::OkStatus();
  }
};

#define BHE_REGISTER_KERNEL(name, Kernel, T) \
  REGISTER_KERNEL_BUILDER(                   \
      Name(name).Device(DEVICE_CPU).TypeConstraint<T>("T"), Kernel<T>)

BHE_REGISTER_KERNEL("BheLookup", LookupKernel, float);
BHE_REGISTER_KERNEL("BheLookup", LookupKernel, double);
BHE_REGISTER_KERNEL("BheLookupGrad", LookupGradKernel, float);
BHE_REGISTER_KERNEL("BheLookupGrad", LookupGradKernel, double);

}  // namespace
}  // namespace bhe
