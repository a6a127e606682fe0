#ifndef BHE_OPS_BATCH_SHAPE_H_
#define BHE_OPS_BATCH_SHAPE_H_

#include "cc/ops/attrs.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace bhe {

// Gives output 0 a vector of `output_dim` for each key of input 1, or each bag.
inline absl::Status SetLookupShape(
    tensorflow::shape_inference::InferenceContext* c, const BatchAttrs& attrs,
    tensorflow::shape_inference::DimensionOrConstant output_dim) {
  tensorflow::shape_inference::ShapeHandle shape = c->input(1);
  if (attrs.row_splits != kAbsent) {
    TF_RETURN_IF_ERROR(c->WithRank(c->input(attrs.row_splits), 1, &shape));
    tensorflow::shape_inference::DimensionHandle bags;
    TF_RETURN_IF_ERROR(c->Subtract(c->Dim(shape, 0), 1, &bags));
    shape = c->Vector(bags);
  } else if (attrs.pooled) {
    TF_RETURN_IF_ERROR(c->WithRankAtLeast(shape, 1, &shape));
    TF_RETURN_IF_ERROR(c->Subshape(shape, 0, -1, &shape));
  }
  TF_RETURN_IF_ERROR(c->Concatenate(shape, c->Vector(output_dim), &shape));
  c->set_output(0, shape);
  return absl::OkStatus();
}

}  // namespace bhe

#endif  // BHE_OPS_BATCH_SHAPE_H_
