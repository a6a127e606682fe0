// Exported models hold these ops: a change must keep old graphs valid.
//
// A gradient takes the inputs of its op. Each optional one is a list of one
// tensor or none.
//
//   table       [rows, width]: the blocks' tables, stacked.
//   keys        Any shape. A combiner pools the last axis.
//   weights     Optional, in the shape of the keys.
//   row_splits  Optional: cuts a vector of keys into bags.
//   features    Optional: each key's feature, in the shape of the last axes of
//               the keys, and repeated along the others.
//   mask_key    Optional scalar: the key that reads as zeros.
#include "cc/ops/attrs.h"
#include "cc/ops/batch_shape.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

#define BHE_REGISTER_LOOKUP_OP(name)               \
  REGISTER_OP(name)                                \
      .Input("table: T")                           \
      .Input("keys: int64")                        \
      .Input("weights: has_weights * T")           \
      .Input("row_splits: has_row_splits * int64") \
      .Input("features: has_features * int32")     \
      .Input("mask_key: has_mask_key * int64")     \
      .Attr("T: {float, double}")                  \
      .Attr("has_weights: int >= 0")               \
      .Attr("has_row_splits: int >= 0")            \
      .Attr("has_features: int >= 0")              \
      .Attr("has_mask_key: int >= 0")              \
      .Attr("scheme: string")                      \
      .Attr("seed: int = 0")                       \
      .Attr("length: int = 0")                     \
      .Attr("t: int = 0")                          \
      .Attr("hashing: bool = true")                \
      .Attr("shared_table: bool = false")          \
      .Attr("num_bins: int = 0")                   \
      .Attr("num_hashes: int = 0")                 \
      .Attr("input_dim: int = 0")                  \
      .Attr("num_remainders: int = 0")             \
      .Attr("fusion: string = 'sum'")              \
      .Attr("combiner: string = 'none'")

namespace bhe {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

template <absl::Status (*kReadAttrs)(InferenceContext*, LookupAttrs*)>
absl::Status LookupShape(InferenceContext* c) {
  LookupAttrs attrs;
  TF_RETURN_IF_ERROR(kReadAttrs(c, &attrs));
  ShapeHandle table;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &table));
  DimensionHandle output_dim;
  TF_RETURN_IF_ERROR(
      c->Multiply(c->Dim(table, 1), attrs.plan.segments(), &output_dim));
  return SetLookupShape(c, attrs, output_dim);
}

absl::Status LookupGradShape(InferenceContext* c) {
  TF_RETURN_IF_ERROR(LookupShape<ReadLookupAttrs>(c));
  ShapeHandle upstream = c->input(c->num_inputs() - 1);
  TF_RETURN_IF_ERROR(c->Merge(upstream, c->output(0), &upstream));
  const DimensionHandle distinct = c->UnknownDim();
  c->set_output(0, c->Vector(distinct));
  c->set_output(1, c->Matrix(distinct, c->Dim(c->input(0), 1)));
  return absl::OkStatus();
}

BHE_REGISTER_LOOKUP_OP("BheLookup")
    .Output("output: T")
    .SetShapeFn(LookupShape<ReadLookupAttrs>);

// The same, but its gradient is parked in the dynamic table `slots`, and the
// anchor gets the receipt. Both are as in BheTableLookup.
BHE_REGISTER_LOOKUP_OP("BheAnchoredLookup")
    .Input("slots: resource")
    .Input("anchor: float")
    .Output("output: T")
    .SetShapeFn(LookupShape<ReadLookupAttrs>);

// The gradient of the table: each row that was read, once, with its sum. A GPU
// adds the other rows of a small table, as zeros.
BHE_REGISTER_LOOKUP_OP("BheLookupGrad")
    .Input("upstream: T")
    .Output("rows: int64")
    .Output("values: T")
    .SetShapeFn(LookupGradShape);

// From the `packed` blocks and the `spans` of BheTableGather to what
// BheTableLookup gives: each ID's blocks, padded to `num_blocks`, and pooled.
#define BHE_REGISTER_EXPAND_OP(name)               \
  REGISTER_OP(name)                                \
      .Input("packed: float")                      \
      .Input("spans: int64")                       \
      .Input("weights: has_weights * float")       \
      .Input("row_splits: has_row_splits * int64") \
      .Input("mask_key: has_mask_key * int64")     \
      .Attr("has_weights: int >= 0")               \
      .Attr("has_row_splits: int >= 0")            \
      .Attr("has_mask_key: int >= 0")              \
      .Attr("num_blocks: int")                     \
      .Attr("combiner: string = 'none'")

BHE_REGISTER_EXPAND_OP("BheExpand")
    .Output("output: float")
    .SetShapeFn(LookupShape<ReadExpandAttrs>);

BHE_REGISTER_EXPAND_OP("BheExpandGrad")
    .Input("upstream: float")
    .Output("gradient: float")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

}  // namespace
}  // namespace bhe
