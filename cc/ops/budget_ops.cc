// A table with a budget. Exported models hold these ops: a change must keep old
// graphs valid.
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::NoOutputs;

REGISTER_OP("BheBudgetStats")
    .Input("table: resource")
    .Output("bytes: int64")
    .Output("shared_bytes: int64")
    .Output("value_bits: int64")
    .Output("training_bytes: int64")
    .SetShapeFn(Ranks<0, 0, 0, 0>)
    .Doc(R"doc(
The bytes of a table with a budget.

bytes: Once frozen.
shared_bytes: Those of the shared rows among them.
value_bits: The precision at which the frozen table fits its budget.
training_bytes: What training takes beyond what BheTableStats counts.
)doc");

REGISTER_OP("BheBudgetPack")
    .Input("table: resource")
    .Output("keys_by_level: int64")
    .Output("hashes: int64")
    .Output("values: float")
    .Output("wide: float")
    .Output("narrow: float")
    .Output("seed: int64")
    .Output("value_bits: int64")
    .Output("narrow_places: int64")
    .SetShapeFn(Ranks<1, 1, 1, 2, 2, 0, 0, 0>)
    .Doc(R"doc(
What a frozen adaptive layer needs.

keys_by_level: The keys with a row of each width, the narrowest first.
hashes: Those of the keys in that order, and within a width the hottest first.
values: Their own rows, one after another.
wide: The shared rows of full width.
narrow: The shared rows of one column, if any.
narrow_places: See cc/core/budget/narrow_map.h.
)doc");

REGISTER_OP("BheBudgetKeys")
    .Input("table: resource")
    .Output("keys: int64")
    .Output("counts: float")
    .SetShapeFn(Ranks<1, 1>)
    .Doc(R"doc(
The keys that have a row of their own, ascending, and their decayed counts.
)doc");

REGISTER_OP("BheBudgetUpsert")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("vectors: float")
    .Input("counts: has_counts * float")
    .Attr("has_counts: int >= 0")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Keeps as much of these vectors as the budget allows, weighing keys by count.

vectors: In the shape of the keys, and then the table's width.
counts: How often each key occurs, in the shape of the keys.
)doc");

REGISTER_OP("BheBudgetResize")
    .Input("table: resource")
    .Input("memory: int64")
    .Attr("retrain: bool = false")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Gives the table another budget. A larger one changes no lookup.

retrain: Unless it is set, a smaller budget that would lose much is refused.
)doc");

REGISTER_OP("BheBudgetTaughtKeys")
    .Input("table: resource")
    .Output("keys: int64")
    .SetShapeFn(Ranks<1>)
    .Doc(R"doc(
The keys that the last step evicted into narrow rows, which changed those rows.
)doc");

REGISTER_OP("BheBudgetGetRows")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("rows: float")
    .SetShapeFn(Ranks<2>)
    .Doc(R"doc(
Copies out the own and shared rows that a step on these keys can change.

Each is padded with zeros to the table's width.
)doc");

REGISTER_OP("BheBudgetSetRows")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("before: float")
    .Input("after: float")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Writes back the rows of BheBudgetGetRows, as a constraint has changed them.

A value that no longer equals `before` is left alone.
)doc");

}  // namespace
}  // namespace bhe
