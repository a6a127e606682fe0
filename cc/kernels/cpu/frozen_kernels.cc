#include <memory>
#include <string>
#include <vector>

#include "cc/core/frozen/reader.h"
#include "cc/core/frozen/scan.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/cpu/core_kernel.h"
#include "cc/kernels/cpu/recycled_output.h"
#include "cc/kernels/cpu/table_kernel.h"
#include "cc/ops/frozen_attrs.h"

namespace bhe {
namespace {

// The sizes are input 0, and the named parts begin at `position`.
FrozenWeights ReadWeights(OpKernelContext* context, int position,
                          const std::vector<std::string>& names) {
  const auto sizes = context->input(0).flat<int64_t>();
  FrozenWeights weights(sizes.data(), sizes.size());
  if (position + names.size() != static_cast<size_t>(context->num_inputs()))
    Refuse("there are ", names.size(), " names, but not as many parts");
  for (const std::string& name : names) {
    const Tensor& part = context->input(position++);
    weights.Add(name, part.data(), part.NumElements(),
                tensorflow::DataTypeSize(part.dtype()));
  }
  return weights;
}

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
      case FrozenAttrs::Kind::kCodes:
        return CodesReader(weights, attrs_.storage, attrs_.width);
      default:
        return TableReader(weights, attrs_.storage, attrs_.width);
    }
  }

  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const FrozenWeights weights =
        ReadWeights(context, attrs_.first_part, attrs_.names);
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

class ScoreCodesKernel : public CoreKernel {
 public:
  explicit ScoreCodesKernel(OpKernelConstruction* context)
      : CoreKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("names", &names_));
    OP_REQUIRES_OK(context, context->GetAttr("member", &member_));
    OP_REQUIRES_OK(context, context->GetAttr("k", &k_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const Tensor& given = context->input(1);
    CheckShape(given.dims() == 2 && given.dim_size(1) >= 1 &&
                   given.dim_size(1) <= kMaxFrozenWidth,
               "queries", given, "be a matrix of 1 to 4,096 columns");
    const Codes codes(ReadWeights(context, 2, names_), Storage::kFloat32,
                      given.dim_size(1));
    const Queries queries{given.flat<float>().data(), given.dim_size(0),
                          member_};
    const int64_t count = RowsToScore(codes, member_);
    if (k_ > count) Refuse("k = ", k_, " is impossible; use 1 to ", count);
    float* scores;
    int32_t* rows;
    TF_RETURN_IF_ERROR(AllocateRecycledOutput(
        context, 0, {queries.count, k_ ? k_ : count}, &scores));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {queries.count, k_}, &rows));
    k_ ? BestRows(executor, codes, queries, k_, scores, rows)
       : ScoreRows(executor, codes, queries, scores);
    return absl::OkStatus();
  }

  std::vector<std::string> names_;
  int64_t member_ = 0, k_ = 0;
};

BHE_REGISTER_CPU("BheFrozenLookup", FrozenLookupKernel);
BHE_REGISTER_CPU("BheScoreCodes", ScoreCodesKernel);

}  // namespace
}  // namespace bhe
