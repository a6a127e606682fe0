// The loops of compression. A compressed model holds neither of these ops.
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

REGISTER_OP("BheCheapestRows")
    .Input("points: float")
    .Input("groups: int32")
    .Input("costs: float")
    .Output("rows: uint8")
    .SetShapeFn(Ranks<1>)
    .Doc(R"doc(
For each point, the first of the rows of a codebook that cost it least.

points: [count, width].
groups: [count]. Which of `costs` each point goes by.
costs: [groups, width + 1, rows]. A point with a 1 appended, times its group's
  matrix, is the cost of each row. There are at most 256 rows.
)doc");

REGISTER_OP("BheEncodeWords")
    .Input("points: float")
    .Input("groups: int32")
    .Input("costs: float")
    .Input("weights: float")
    .Input("places: int64")
    .Input("salts: int32")
    .Input("code_bits: int64")
    .Input("num_words: int64")
    .Output("words: int64")
    .Output("rows: uint8")
    .SetShapeFn(Ranks<1, 1>)
    .Doc(R"doc(
The words of one level of learned codes that cost their readers least.

The first three inputs are as for BheCheapestRows.

weights: [count]. They multiply each point's costs.
places: [count], ascending. 14 times a point's word, plus its place in it.
salts: [count]. With its window, a point's salt gives its code.
rows: The row that each point reads from `words`.
)doc");

}  // namespace
}  // namespace bhe
