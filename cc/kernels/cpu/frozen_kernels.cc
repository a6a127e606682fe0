#include <memory>

#include "cc/core/frozen/reader.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/cpu/core_kernel.h"
#include "cc/kernels/cpu/recycled_output.h"
#include "cc/kernels/cpu/table_kernel.h"
#include "cc/ops/frozen_attrs.h"

namespace bhe {
namespace {

class FrozenLookupKernel : public CoreKernel {
 public:
  explicit FrozenLookupKernel(OpKernelConstruction* context)
      : CoreKernel(context) {
    OP_REQUIRES_OK(context, ReadFrozenAttrs(context, &attrs_));
  }

 private:
  std::unique_ptr<FrozenReader> ReaderOf(const FrozenWeights& weights) const {
    switch (attrs_.kind) {
      case FrozenAttrs::Kind::kHashed:
        return HashedReader(weights, attrs_.storage, attrs_.width, attrs_.plan);
      case FrozenAttrs::Kind::kAdaptive:
        return AdaptiveReader(weights, attrs_.storage, attrs_.width);
      case FrozenAttrs::Kind::kLearned:
        return LearnedReader(weights, attrs_.storage, attrs_.width);
      default:
        return TableReader(weights, attrs_.storage, attrs_.width);
    }
  }

  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const auto sizes = context->input(0).flat<int64_t>();
    FrozenWeights weights(sizes.data(), sizes.size());
    int position = attrs_.first_part;
    for (const std::string& name : attrs_.names) {
      const Tensor& part = context->input(position++);
      weights.Add(name, part.data(), part.NumElements(),
                  tensorflow::DataTypeSize(part.dtype()));
    }
    const auto reader = ReaderOf(weights);
    const float* const padding =
        weights.Count("padding") ? weights.Get<float>("padding", attrs_.width)
                                 : nullptr;

    TableBatch batch;
    batch.combiner = attrs_.plan.combiner;
    TensorShape shape = ReadBatch<float>(context, attrs_, batch);
    if (const Tensor* features = OptionalInput(context, attrs_.features))
      ReadFeatures(*features, context->input(1), batch.keys);
    if (const Tensor* blocknums = OptionalInput(context, attrs_.blocknums))
      ReadBlocknums(*blocknums, context->input(1), batch);
    reader->Check(batch, attrs_.label);
    TF_RETURN_IF_ERROR(shape.AddDimWithStatus(attrs_.width));
    float* output;
    TF_RETURN_IF_ERROR(AllocateRecycledOutput(context, 0, shape, &output));
    FrozenLookup(executor, *reader, batch, padding, output);
    return absl::OkStatus();
  }

  FrozenAttrs attrs_;
};

BHE_REGISTER_CPU("BheFrozenLookup", FrozenLookupKernel);

}  // namespace
}  // namespace bhe
