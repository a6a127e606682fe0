// Tables. Exported models hold these ops: a change must keep old
// graphs valid. An optional input is a list of one tensor or none.
#include "cc/core/training/pending_gradients.h"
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
    .Attr("num_features: int >= 0 = 0")
    .Attr("feature_names: list(string) = []")
    .Attr("feature_spaces: list(string) = []")
    .Attr("label: string = ''")
    .Attr("container: string = ''")
    .Attr("shared_name: string = ''")
    .SetIsStateful()
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
Makes a table: a store of rows under one width policy.

With `memory` the policy is a budget, and with a `policy_rule` it goes by
frequency. With neither, each lookup says how many blocks it reads.

initial: The rows that initial values are drawn from, [256, width].
rates: beta, p and min_frequency, which only a policy_rule reads, and then
  l2reg_theta.
value_dtype: "float32", "float16", "bfloat16", or "none" to keep slots alone.
update_every: The steps between folds. Only a policy_rule reads it.
part: The table owns the keys that are this modulo num_parts.
num_features: How many features' keys the caller keeps apart, or 0 for any. A
  snapshot that was trained with another number is refused.
feature_names: The caller's named features, with their `feature_spaces`. A
  snapshot whose features would read other rows is refused.
label: The table's name in messages.
shared_name: Without one, each run makes a table, which lives as long as its
  handle. With one, the first run makes it and the device keeps it.
)doc");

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
    })
    .Doc(R"doc(
Reads each key's first blocks, padded with zeros, and pools them.

It changes nothing. The optional inputs are as in BheLookup.

blocknums: Optional. A scalar, or in the shape of the keys. Without it the
  policy decides.
anchor: Zeros. It is an input so that it gets a gradient, the receipt.
blocks_read: For each key, to pass to the backward pass.
)doc");

BHE_REGISTER_TABLE_LOOKUP_OP("BheTablePark")
    .Input("upstream: float")
    .Output("receipt: float")
    .SetShapeFn(ReceiptShape)
    .Doc(R"doc(
The backward pass of BheTableLookup, which leaves the gradient pending.

It changes no row.

blocknums: The lookup's blocks_read.
receipt: Stands for the gradient. cc/core/training/pending_gradients.h explains
  how.
)doc");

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
    })
    .Doc(R"doc(
The host's half of a lookup that BheExpand finishes on another device.

packed: The blocks that are read, once for each distinct key.
spans: For each key, where its blocks start in `packed`, and their number.
distinct: The distinct keys.
blocks: The number of packed blocks of each distinct key.
counts: How often each distinct key occurred.
)doc");

REGISTER_OP("BheTableParkPacked")
    .Input("table: resource")
    .Input("distinct: int64")
    .Input("blocks: int64")
    .Input("counts: float")
    .Input("upstream: float")
    .Output("receipt: float")
    .SetShapeFn(ReceiptShape)
    .Doc(R"doc(
The backward pass of BheTableGather, which leaves the gradient pending.

upstream: The gradient of the packed blocks.
)doc");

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
    })
    .Doc(R"doc(
Passes on packed blocks that other tables gave, as if this one had.

Their gradient is then left pending here, by BheTableParkPacked. A worker uses
it for the blocks that it got from parameter servers.
)doc");

REGISTER_OP("BheTableTake")
    .Input("table: resource")
    .Input("receipts: float")
    .Output("keys: int64")
    .Output("blocks: int64")
    .Output("counts: float")
    .Output("values: float")
    .Output("is_step: bool")
    .Attr("keep: bool = false")
    .SetShapeFn(Ranks<1, 1, 1, 2, 0>)
    .Doc(R"doc(
Removes the pending gradients that receipts stand for, and gives their sum.

keys: Distinct.
blocks: How many blocks each key has in `values`.
counts: How often each key occurred.
values: The keys' blocks, one after another.
is_step: False if the receipts stand for no gradient, as while an optimizer
  only accumulates.
keep: Whether to leave the gradients pending.
)doc");

REGISTER_OP("BheTableAccumulate")
    .Input("table: resource")
    .Input("receipts: float")
    .Input("settings: double")
    .Input("version_1_receipts: float")
    .Output("receipt: float")
    .Attr("rule: string")
    .Attr("setting_names: list(string)")
    .SetShapeFn(ReceiptShape)
    .Doc(R"doc(
One call of an optimizer that accumulates several batches for a step.

The table keeps the gradients, and saves them, until the step is committed.

settings: As in BheTableCommit.
version_1_receipts: The optimizer's own accumulator, which matters only after
  loading a file of version 1.
receipt: Zeros or, if the step is due, a receipt for the sum of its gradients.
)doc");

#define BHE_RECEIPTS Input("receipts: float")
#define BHE_TENSORS           \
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
    .SetShapeFn(Ranks<2, 2>)
    .Doc(R"doc(
The rows of a gradient's keys, before and after BheTableCommit would run.

It changes nothing. Both results are [keys, width], padded with zeros.
)doc");

BHE_REGISTER_TABLE_UPDATE_OP("BheTablePreviewTaken", BHE_TENSORS)
    .Output("before: float")
    .Output("after: float")
    .SetShapeFn(Ranks<2, 2>)
    .Doc(R"doc(
BheTablePreview, for the gradient as BheTableCommitTaken takes it.
)doc");

BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommit", BHE_RECEIPTS)
    .Input("constrained: has_constrained * float")
    .Attr("has_constrained: int >= 0")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
One optimizer step, on the pending gradients that receipts stand for.

Receipts that stand for none make no step.

settings: A value for each of setting_names. They are Keras's names, and those
  of cc/core/training/caller.h, which say whose slots to use.
extra_gradient: Optional, [keys, width]. It is added before clipping.
constrained: Optional, [2, keys, width]. A preview's result, and then that
  under a constraint.
rule: "sgd", "adagrad", "adam", "adamw", "rmsprop", "ftrl", "momentum" or
  "rowwiseadagrad".
)doc");

BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommitRows", BHE_RECEIPTS)
    .Input("matrix: float")
    .Output("rows: int64")
    .Output("values: float")
    .SetShapeFn(Ranks<1, 2>)
    .Doc(R"doc(
BheTableCommit, for a table that keeps only the slots of a matrix.

The keys are row numbers. The caller writes `values` to those `rows`.
)doc");

BHE_REGISTER_TABLE_UPDATE_OP("BheTableCommitTaken", BHE_TENSORS)
    .Input("constrained: has_constrained * float")
    .Attr("has_constrained: int >= 0")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
BheTableCommit, for a gradient that is given as tensors.

They are as BheTableTake gives them, but a key may repeat.
)doc");

REGISTER_OP("BheTableUpsert")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("values: float")
    .Input("blocknums: int64")
    .Input("frequencies: has_frequencies * float")
    .Attr("has_frequencies: int >= 0")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Makes each key store exactly its first `blocknums` blocks of `values`.

The last occurrence of a repeated key wins.

frequencies: A list of one tensor, in the shape of the keys, or none.
)doc");

REGISTER_OP("BheTableRemove")
    .Input("table: resource")
    .Input("keys: int64")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Forgets the keys, with their slots and counters.
)doc");

REGISTER_OP("BheTableEvict")
    .Input("table: resource")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Evicts the keys that have expired, and then those beyond max_keys.
)doc");

REGISTER_OP("BheTableDescribe")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("blocknums: int32")
    .Output("frequencies: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(1));
      c->set_output(1, c->input(1));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Each key's width and frequency.

blocknums: The width that a frequency policy gives, or else the stored blocks.
)doc");

REGISTER_OP("BheTableExport")
    .Input("table: resource")
    .Output("keys: int64")
    .Output("blocknums: int32")
    .Output("values: float")
    .SetShapeFn(Ranks<1, 1, 2>)
    .Doc(R"doc(
The keys that store a block, ascending, with their zero-padded values.
)doc");

REGISTER_OP("BheTablePack")
    .Input("table: resource")
    .Input("granted: bool")
    .Output("keys: int64")
    .Output("blocks: uint8")
    .Output("packed: float")
    .Output("seed: int64")
    .Output("initial: float")
    .SetShapeFn(Ranks<1, 1, 2, 0, 2>)
    .Doc(R"doc(
What a frozen table needs: the keys, ascending, and their packed blocks.

granted: Whether to include the blocks that a key has earned and does not store
  yet, which read as initial values.
)doc");

REGISTER_OP("BheTableGradientBytes")
    .Input("table: resource")
    .Output("bytes: int64")
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
The memory of the gradients that are pending or accumulated.
)doc");

REGISTER_OP("BheTableKeysByRange")
    .Input("table: resource")
    .Input("borders: int64")
    .Output("keys_by_width: int64")
    .SetShapeFn(Ranks<2>)
    .Doc(R"doc(
Counts the keys between ascending borders, in one pass over the table.

keys_by_width: As BheTableStats gives it, for the keys below the first border,
  and then for those from each border up to the next.
)doc");

REGISTER_OP("BheTableStep")
    .Input("table: resource")
    .Output("step: int64")
    .SetShapeFn(Ranks<0>)
    .Doc(R"doc(
A table's step. Unlike BheTableStats, it does not wait for a fold to finish.
)doc");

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
    .SetShapeFn(Ranks<1, 1, 0, 0, 0, 0, 0, 0>)
    .Doc(R"doc(
Counts of a table's keys, steps and bytes.

keys_by_width: For each size class, from no columns up.
scans: The passes that have been made over the whole table, at once or over
  many steps.
index_bytes: All that is not a live key's values or slots.
)doc");

}  // namespace
}  // namespace bhe
