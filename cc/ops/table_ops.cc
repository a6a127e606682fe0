// The dynamic table. Exported models hold these ops: a change must keep old
// graphs valid. An optional input is a list of one tensor or none.
#include "cc/core/parking.h"
#include "cc/ops/batch_shape.h"
#include "cc/ops/ranks.h"
#include "cc/ops/table_attrs.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::NoOutputs;
using tensorflow::shape_inference::ScalarShape;

absl::Status ReceiptShape(InferenceContext* c) {
  c->set_output(0, c->Vector(kReceiptSize));
  return absl::OkStatus();
}

// Without a shared_name each run makes a table, which lives as long as its
// handle. With one, the first run makes it and the device keeps it.
// `initial` is [256, width], and cc/ops/table_attrs.h lists the `rates`.
REGISTER_OP("BheTable")
    .Input("seed: int64")
    .Input("initial: float")
    .Input("rates: double")
    .Output("table: resource")
    .Attr("block_dim: int")
    .Attr("num_blocks: int")
    .Attr("value_dtype: string = 'float32'")
    .Attr("num_shards: int = 1")
    .Attr("policy_rule: string = 'none'")
    .Attr("update_every: int = 1")
    .Attr("min_blocks: int = 0")
    .Attr("steps_to_live: int = -1")
    .Attr("steps_to_live_l2reg: int = -1")
    .Attr("max_keys: int = -1")
    .Attr("part: int = 0")
    .Attr("num_parts: int = 1")
    .Attr("memory: int = -1")
    .Attr("label: string = ''")
    .Attr("container: string = ''")
    .Attr("shared_name: string = ''")
    .SetIsStateful()
    .SetShapeFn(ScalarShape);

// The inputs are as in BheLookup. `blocknums` is a scalar or has the shape of
// the keys; without it the policy decides.
#define BHE_REGISTER_TABLE_LOOKUP_OP(name)         \
  REGISTER_OP(name)                                \
      .Input("table: resource")                    \
      .Input("keys: int64")                        \
      .Input("weights: has_weights * float")       \
      .Input("row_splits: has_row_splits * int64") \
      .Input("mask_key: has_mask_key * int64")     \
      .Input("blocknums: has_blocknums * int64")   \
      .Attr("has_weights: int >= 0")               \
      .Attr("has_row_splits: int >= 0")            \
      .Attr("has_mask_key: int >= 0")              \
      .Attr("has_blocknums: int >= 0")             \
      .Attr("combiner: string = 'none'")

// The anchor is an input so that it gets a gradient. It must be all zeros.
BHE_REGISTER_TABLE_LOOKUP_OP("BheTableLookup")
    .Input("anchor: float")
    .Output("output: float")
    .Output("blocks_read: int64")
    .Attr("width: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      TableLookupAttrs attrs;
      int64_t width;
      TF_RETURN_IF_ERROR(ReadTableLookupAttrs(c, &attrs));
      TF_RETURN_IF_ERROR(c->GetAttr("width", &width));
      c->set_output(1, c->input(1));
      return SetLookupShape(c, attrs, width);
    });

// The backward pass, with `blocks_read` as its blocknums. It changes no row;
// cc/core/parking.h explains the receipt.
BHE_REGISTER_TABLE_LOOKUP_OP("BheTablePark")
    .Input("upstream: float")
    .Output("receipt: float")
    .SetShapeFn(ReceiptShape);

// The host's half of a lookup that BheExpand finishes on another device;
// cc/core/table_gather.h explains the outputs.
REGISTER_OP("BheTableGather")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("mask_key: has_mask_key * int64")
    .Input("blocknums: has_blocknums * int64")
    .Input("anchor: float")
    .Output("packed: float")
    .Output("spans: int64")
    .Output("distinct: int64")
    .Output("blocks: int64")
    .Output("counts: float")
    .Attr("has_mask_key: int >= 0")
    .Attr("has_blocknums: int >= 0")
    .Attr("block_dim: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      int64_t block_dim;
      TF_RETURN_IF_ERROR(c->GetAttr("block_dim", &block_dim));
      TF_RETURN_IF_ERROR((Ranks<2, 0, 1, 1, 1>(c)));
      c->set_output(0, c->Matrix(c->UnknownDim(), block_dim));
      c->set_output(1, c->input(1));
      return absl::OkStatus();
    });

// Its backward pass. `upstream` is the gradient of the packed blocks.
REGISTER_OP("BheTableParkPacked")
    .Input("table: resource")
    .Input("distinct: int64")
    .Input("blocks: int64")
    .Input("counts: float")
    .Input("upstream: float")
    .Output("receipt: float")
    .SetShapeFn(ReceiptShape);

// Hands on `packed`, which other tables gave, so that its gradient is parked in
// this one. The inputs are as in BheTableParkPacked.
REGISTER_OP("BheTableAdopt")
    .Input("table: resource")
    .Input("distinct: int64")
    .Input("blocks: int64")
    .Input("counts: float")
    .Input("packed: float")
    .Input("anchor: float")
    .Output("adopted: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(4));
      return absl::OkStatus();
    });

// Takes out the sum of the gradients that `receipts` stand for, to be sent
// elsewhere. Where they stand for none, that is no step.
REGISTER_OP("BheTableTake")
    .Input("table: resource")
    .Input("receipts: float")
    .Output("keys: int64")
    .Output("blocks: int64")
    .Output("counts: float")
    .Output("values: float")
    .Output("is_step: bool")
    .SetShapeFn(Ranks<1, 1, 1, 2, 0>);

// The gradient comes as receipts, or in what BheTableTake gave, where a key may
// repeat. `settings` has a value for each of `setting_names`.
// cc/core/table_update.h explains the optional matrices.
#define BHE_RECEIPTS Input("receipts: float")
#define BHE_TAKEN             \
  Input("keys: int64")        \
      .Input("blocks: int64") \
      .Input("counts: float") \
      .Input("values: float") \
      .Input("is_step: bool")
#define BHE_REGISTER_TABLE_UPDATE_OP(name, gradient)       \
  REGISTER_OP(name)                                        \
      .Input("table: resource")                            \
      .gradient.Input("settings: double")                  \
      .Input("extra_gradient: has_extra_gradient * float") \
      .Attr("has_extra_gradient: int >= 0")                \
      .Attr("rule: string")                                \
      .Attr("setting_names: list(string)")

BHE_REGISTER_TABLE_UPDATE_OP("BheTablePreview", BHE_RECEIPTS)
    .Output("before: float")
    .Output("after: float")
    .SetShapeFn(Ranks<2, 2>);

BHE_REGISTER_TABLE_UPDATE_OP("BheTablePreviewTaken", BHE_TAKEN)
    .Output("before: float")
    .Output("after: float")
    .SetShapeFn(Ranks<2, 2>);

BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommit", BHE_RECEIPTS)
    .Input("constrained: has_constrained * float")
    .Attr("has_constrained: int >= 0")
    .SetShapeFn(NoOutputs);

// For a table whose value_dtype is "none", and whose keys are rows of `matrix`.
// The caller writes `values` to those `rows`.
BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommitRows", BHE_RECEIPTS)
    .Input("matrix: float")
    .Output("rows: int64")
    .Output("values: float")
    .SetShapeFn(Ranks<1, 2>);

BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommitTaken", BHE_TAKEN)
    .Input("constrained: has_constrained * float")
    .Attr("has_constrained: int >= 0")
    .SetShapeFn(NoOutputs);

REGISTER_OP("BheTableUpsert")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("values: float")
    .Input("blocknums: int64")
    .Input("frequencies: has_frequencies * float")
    .Attr("has_frequencies: int >= 0")
    .SetShapeFn(NoOutputs);

REGISTER_OP("BheTableRemove")
    .Input("table: resource")
    .Input("keys: int64")
    .SetShapeFn(NoOutputs);

REGISTER_OP("BheTableEvict").Input("table: resource").SetShapeFn(NoOutputs);

// The policy's width for each key, or else its stored blocks.
REGISTER_OP("BheTableDescribe")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("blocknums: int32")
    .Output("frequencies: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(1));
      c->set_output(1, c->input(1));
      return absl::OkStatus();
    });

// The keys that store a block, ascending.
REGISTER_OP("BheTableExport")
    .Input("table: resource")
    .Output("keys: int64")
    .Output("blocknums: int32")
    .Output("values: float")
    .SetShapeFn(Ranks<1, 1, 2>);

// What a frozen table needs; cc/core/table_pack.h explains `granted`.
REGISTER_OP("BheTablePack")
    .Input("table: resource")
    .Input("granted: bool")
    .Output("keys: int64")
    .Output("blocks: uint8")
    .Output("packed: float")
    .Output("seed: int64")
    .Output("initial: float")
    .SetShapeFn(Ranks<1, 1, 2, 0, 2>);

REGISTER_OP("BheTableStats")
    .Input("table: resource")
    .Output("keys_by_width: int64")
    .Output("keys_by_shard: int64")
    .Output("step: int64")
    .Output("evictions: int64")
    .Output("scans: int64")
    .Output("value_bytes: int64")
    .Output("slot_bytes: int64")
    .Output("index_bytes: int64")
    .SetShapeFn(Ranks<1, 1, 0, 0, 0, 0, 0, 0>);

}  // namespace
}  // namespace bhe
