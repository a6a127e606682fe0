// Exported models hold this op: a change must keep old graphs valid.
#include "cc/ops/batch_shape.h"
#include "cc/ops/frozen_attrs.h"
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

REGISTER_OP("BheFrozenLookup")
    .Input("sizes: int64")
    .Input("keys: int64")
    .Input("weights: has_weights * float")
    .Input("row_splits: has_row_splits * int64")
    .Input("features: has_features * int32")
    .Input("blocknums: has_blocknums * int64")
    .Input("mask_key: has_mask_key * int64")
    .Input("parts: types")
    .Output("output: float")
    .Attr("has_weights: int >= 0")
    .Attr("has_row_splits: int >= 0")
    .Attr("has_features: int >= 0")
    .Attr("has_blocknums: int >= 0")
    .Attr("has_mask_key: int >= 0")
    .Attr("types: list(realnumbertype)")
    .Attr("names: list(string)")
    .Attr("kind: {'hashed', 'table', 'adaptive', 'learned', 'codes'}")
    .Attr("storage: string")
    .Attr("width: int >= 1")
    .Attr("label: string = ''")
    .Attr("combiner: string = 'none'")
    .Attr("scheme: string = ''")
    .Attr("seed: int = 0")
    .Attr("length: int = 0")
    .Attr("t: int = 0")
    .Attr("hashing: bool = true")
    .Attr("shared_table: bool = false")
    .Attr("num_bins: int = 0")
    .Attr("num_hashes: int = 0")
    .Attr("input_dim: int = 0")
    .Attr("num_remainders: int = 0")
    .Attr("fusion: string = 'sum'")
    .SetShapeFn([](tensorflow::shape_inference::InferenceContext* c) {
      FrozenAttrs attrs;
      TF_RETURN_IF_ERROR(ReadFrozenAttrs(c, &attrs));
      return SetLookupShape(c, attrs, attrs.width);
    })
    .Doc(R"doc(
Reads each key's vector from the weights of a frozen layer, and pools them.

The optional inputs are as for BheLookup and BheTableLookup. The attributes from
`scheme` on are those of BheLookup, and only a hashed layer has them.

sizes: None for a hashed layer. For a table: its keys, the blocks of a vector,
  the stored rows, and the blocks that have initial values. For an adaptive
  layer: the rows of a wide codebook, those of a narrow one, each own width with
  its buckets, and the narrow places if they are more than the rows. For
  "learned", which is version 1 of learned codes: numbered, keys, owners,
  value_bits, rank, slices, slice_rows, rows, and then each level's words and
  code bits. For "codes", which is version 2: numbered, exact, floats, members,
  owners, tag_bits, axes, rank, rows, levels and stages; each member's keys;
  each level's words, code bits and stride; and each stage's count, size, first,
  marked cells and rows, followed by its span or, if it has no rows, by plain,
  gains, 64 times its curve, and each coordinate's bits.
features: For "codes", each key's member.
parts: The layer's weights. Each is checked against `sizes`. Outside bags, a
  masked key reads the one called "padding", if there is one.
names: The name of each of `parts`, as in the layer.
storage: float32, float16, bfloat16, int8, uint8 or uint4.
width: Of a vector of output; 4,096 at most.
label: The layer's name, for errors.
)doc");

REGISTER_OP("BheScoreCodes")
    .Input("sizes: int64")
    .Input("queries: float")
    .Input("parts: types")
    .Output("scores: float")
    .Output("rows: int32")
    .Attr("types: list(realnumbertype)")
    .Attr("names: list(string)")
    .Attr("member: int >= 0 = 0")
    .Attr("k: int >= 0 = 0")
    .SetShapeFn(Ranks<2, 2>)
    .Doc(R"doc(
The dot products of queries with all rows of a table of learned codes.

`sizes`, `parts` and `names` are as for BheFrozenLookup with the kind "codes".

queries: [count, width].
member: Whose rows are scored, if several tables share the codes.
k: Unless it is 0, only the k highest scores are given, best first.
scores: [count, rows of the member] or [count, k].
rows: [count, k]. Of equal scores, the earlier row comes first.
)doc");

}  // namespace
}  // namespace bhe
