// A table with a budget. Exported models hold these ops: a change must keep old
// graphs valid.
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::NoOutputs;

// The first three results are those of the frozen table; `training_bytes` adds
// to what BheTableStats counts.
REGISTER_OP("BheBudgetStats")
    .Input("table: resource")
    .Output("bytes: int64")
    .Output("shared_bytes: int64")
    .Output("value_bits: int64")
    .Output("training_bytes: int64")
    .SetShapeFn(Ranks<0, 0, 0, 0>);

// The own rows by level from 1 up, the hottest first, and the shared rows.
REGISTER_OP("BheBudgetPack")
    .Input("table: resource")
    .Output("keys_by_level: int64")
    .Output("hashes: int64")
    .Output("values: float")
    .Output("wide: float")
    .Output("narrow: float")
    .Output("seed: int64")
    .Output("value_bits: int64")
    .SetShapeFn(Ranks<1, 1, 1, 2, 2, 0, 0>);

// cc/core/budget_update.h explains these two.
REGISTER_OP("BheBudgetGetRows")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("rows: float")
    .SetShapeFn(Ranks<2>);

REGISTER_OP("BheBudgetSetRows")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("before: float")
    .Input("after: float")
    .SetShapeFn(NoOutputs);

}  // namespace
}  // namespace bhe
