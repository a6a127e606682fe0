// Exported models hold these ops: a change must keep old graphs valid.
#include "cc/ops/attrs.h"
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;
using tensorflow::shape_inference::UnchangedShape;

REGISTER_OP("BheStringKeys")
    .Input("ids: string")
    .Output("keys: int64")
    .SetShapeFn(UnchangedShape)
    .Doc(R"doc(
The key of each string: the FarmHash Fingerprint64 of its bytes.

It is an op of its own so that a lookup and its gradient read the strings only
once.
)doc");

REGISTER_OP("BheJoinKeys")
    .Input("keys: count * int64")
    .Input("origins: int64")
    .Input("masks: bool")
    .Input("mask_keys: int64")
    .Output("joined: int64")
    .Attr("count: int >= 1")
    .SetShapeFn(Ranks<1>)
    .Doc(R"doc(
The keys of named features in one vector, each moved into its feature's space.

cc/core/base/features.h has the formula, and the key that a masked one gets.

origins: For each feature, that of its space.
masks: For each feature, whether its entry of `mask_keys` is masked.
)doc");

REGISTER_OP("BheHashIds")
    .Input("keys: int64")
    .Output("hashes: int64")
    .Attr("seed: int = 0")
    .SetShapeFn(UnchangedShape)
    .Doc(R"doc(
The 64-bit hash of each key under a seed. Distinct keys never share one.
)doc");

REGISTER_OP("BheBinaryCodeHash")
    .Input("hashes: int64")
    .Output("indices: int64")
    .Attr("length: int")
    .Attr("t: int")
    .Attr("strategy: string = 'succession'")
    .SetShapeFn([](InferenceContext* c) {
      BinaryCode code;
      TF_RETURN_IF_ERROR(ReadBinaryCode(c, &code));
      ShapeHandle shape;
      TF_RETURN_IF_ERROR(
          c->Concatenate(c->input(0), c->Vector(code.num_blocks()), &shape));
      c->set_output(0, shape);
      return absl::OkStatus();
    })
    .Doc(R"doc(
The index of each block of each hash's code, on a new last axis.

length: The bits in a code, which are the hash's lowest.
t: The bits in a block or, under "skip", between two bits of a block.
strategy: "succession" or "skip".
)doc");

}  // namespace
}  // namespace bhe
