// Checks the inputs that every lookup takes, and makes the core's views of
// them.
#ifndef BHE_KERNELS_BATCH_INPUTS_H_
#define BHE_KERNELS_BATCH_INPUTS_H_

#include <type_traits>

#include "cc/core/base/errors.h"
#include "cc/core/base/pooling.h"
#include "cc/ops/attrs.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace bhe {

using tensorflow::DEVICE_CPU;
using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;

inline void CheckShape(bool right, const char* name, const Tensor& tensor,
                       const char* wanted, const TensorShape* other = nullptr) {
  if (right) return;
  Refuse(name, " has shape ", tensor.shape().DebugString(), ", but must ",
         wanted, other != nullptr ? other->DebugString() : "");
}

// The values of `tensor`, which must have exactly this shape.
template <typename T>
const T* DataOfShape(const char* name, const Tensor& tensor,
                     const TensorShape& shape) {
  CheckShape(tensor.shape() == shape, name, tensor, "have shape ", &shape);
  return tensor.flat<T>().data();
}

// Allocates an output, and points `data` at its values.
template <typename T>
absl::Status AllocateOutput(OpKernelContext* context, int index,
                            const TensorShape& shape, T** data) {
  Tensor* tensor;
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape, &tensor));
  *data = tensor->flat<T>().data();
  return absl::OkStatus();
}

inline const Tensor* OptionalInput(OpKernelContext* context, int position) {
  return position == kAbsent ? nullptr : &context->input(position);
}

template <typename KeyView>
void ReadFeatures(const Tensor& features, const Tensor& keys, KeyView& view) {
  CheckShape(
      tensorflow::TensorShapeUtils::EndsWith(keys.shape(), features.shape()),
      "features", features, "match the last axes of the IDs, ", &keys.shape());
  view.features = features.flat<int32_t>().data();
  view.feature_period = features.NumElements();
}

// Fills the `keys`, `bags` and `weights` of `batch`, from the keys at input 1.
// Returns the shape of the output, less its last axis.
template <typename T, typename Batch>
TensorShape ReadBatch(OpKernelContext* context, const BatchAttrs& attrs,
                      Batch& batch) {
  const Tensor& keys = context->input(1);
  batch.keys.values = keys.flat<int64_t>().data();
  batch.keys.count = keys.NumElements();
  if (const Tensor* weights = OptionalInput(context, attrs.weights)) {
    CheckShape(weights->shape() == keys.shape(), "weights", *weights,
               "have the shape of the IDs, ", &keys.shape());
    batch.weights = weights->flat<T>().data();
  }
  if (const Tensor* mask_key = OptionalInput(context, attrs.mask_key)) {
    CheckShape(mask_key->dims() == 0, "mask_key", *mask_key, "be a scalar");
    // The host must not read a GPU's tensor.
    const int64_t* const mask = mask_key->scalar<int64_t>().data();
    if constexpr (std::is_pointer_v<decltype(batch.keys.mask)>) {
      batch.keys.mask = mask;
    } else {
      batch.keys.mask = *mask;
    }
  }

  TensorShape shape = keys.shape();
  if (const Tensor* splits = OptionalInput(context, attrs.row_splits)) {
    CheckShape(keys.dims() == 1, "keys", keys, "be a vector to be split");
    CheckShape(splits->dims() == 1 && splits->NumElements() > 0, "row_splits",
               *splits, "be a vector that is not empty");
    batch.bags.splits = splits->flat<int64_t>().data();
    shape = TensorShape({splits->NumElements() - 1});
  } else if (attrs.pooled) {
    CheckShape(keys.dims() > 0, "keys", keys, "have an axis to pool");
    batch.bags.size = keys.dim_size(keys.dims() - 1);
    shape.RemoveLastDims(1);
  }
  batch.bags.count = shape.num_elements();
  return shape;
}

}  // namespace bhe

#endif  // BHE_KERNELS_BATCH_INPUTS_H_
