// Snapshots and deltas. Exported models hold these ops: a change must keep old
// graphs valid.
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::NoOutputs;
using tensorflow::shape_inference::ScalarShape;

// A whole snapshot at once, for checkpoints.
REGISTER_OP("BheTableSave")
    .Input("table: resource")
    .Output("chunks: string")
    .SetShapeFn(Ranks<1>);

REGISTER_OP("BheTableRestore")
    .Input("table: resource")
    .Input("chunks: string")
    .SetShapeFn(NoOutputs);

// cc/core/delta.h explains these two.
REGISTER_OP("BheTableExportDelta")
    .Input("table: resource")
    .Input("since: int64")
    .Output("delta: string")
    .Output("step: int64")
    .SetShapeFn(Ranks<0, 0>);

REGISTER_OP("BheTableApplyDelta")
    .Input("table: resource")
    .Input("delta: string")
    .Output("step: int64")
    .SetShapeFn(ScalarShape);

// A snapshot a chunk at a time. A stream that saves holds off the table's
// writers until it is closed.
REGISTER_OP("BheSnapshotOpen")
    .Input("table: resource")
    .Output("stream: resource")
    .Attr("saving: bool")
    .SetShapeFn(ScalarShape);

// The next chunk, or "" after the last.
REGISTER_OP("BheSnapshotRead")
    .Input("stream: resource")
    .Output("chunk: string")
    .SetShapeFn(ScalarShape);

REGISTER_OP("BheSnapshotWrite")
    .Input("stream: resource")
    .Input("chunks: string")
    .SetShapeFn(NoOutputs);

// Fails unless what was written is whole. It gives a value so that a client can
// wait for a server's answer.
REGISTER_OP("BheSnapshotCheck")
    .Input("stream: resource")
    .Output("whole: bool")
    .SetShapeFn(ScalarShape);

// With `restore`, what was written to the stream becomes the table.
REGISTER_OP("BheSnapshotClose")
    .Input("stream: resource")
    .Attr("restore: bool")
    .SetShapeFn(NoOutputs);

}  // namespace
}  // namespace bhe
