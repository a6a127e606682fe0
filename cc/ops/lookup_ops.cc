// Exported models hold these ops: a change must keep old graphs valid.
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
    .SetShapeFn(LookupShape<ReadLookupAttrs>)
    .Doc(R"doc(
Reads each key's rows of a matrix, fuses them, and pools the vectors.

Each optional input is a list of one tensor or none.

table: The matrix, [rows, width], in which the blocks' codebooks are stacked.
keys: Any shape. A combiner pools the last axis.
weights: Optional, in the shape of the keys.
row_splits: Optional. Cuts a vector of keys into bags.
features: Optional. Each key's feature, in the shape of the last axes of the
  keys, and repeated along the others.
mask_key: Optional scalar. The key that reads as zeros.
scheme: Which rows a key reads. cc/core/hashed/row_scheme.h explains it and the
  attributes that go with it.
)doc");

BHE_REGISTER_LOOKUP_OP("BheAnchoredLookup")
    .Input("slots: resource")
    .Input("anchor: float")
    .Output("output: T")
    .SetShapeFn(LookupShape<ReadLookupAttrs>)
    .Doc(R"doc(
BheLookup, for a matrix that is trained by commits.

slots: The table that keeps the matrix's optimizer slots. The gradient is left
  pending there.
anchor: Zeros. Its gradient is the receipt.
)doc");

BHE_REGISTER_LOOKUP_OP("BheLookupGrad")
    .Input("upstream: T")
    .Output("rows: int64")
    .Output("values: T")
    .SetShapeFn(LookupGradShape)
    .Doc(R"doc(
The gradient of BheLookup's matrix, from that op's inputs.

upstream: The gradient of the output.
rows: Each row that was read, once. A GPU adds the other rows of a small matrix.
values: The sum for each of those rows.
)doc");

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
    .SetShapeFn(LookupShape<ReadExpandAttrs>)
    .Doc(R"doc(
Finishes a lookup that BheTableGather began, on any device.

It gives what BheTableLookup does: each ID's blocks, padded and pooled. The
optional inputs are as in BheLookup.
)doc");

BHE_REGISTER_EXPAND_OP("BheExpandGrad")
    .Input("upstream: float")
    .Output("gradient: float")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
The gradient of BheExpand's packed blocks, from that op's inputs.
)doc");

}  // namespace
}  // namespace bhe
