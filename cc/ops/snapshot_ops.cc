// Snapshots and deltas. Exported models hold these ops: a change must keep old
// graphs valid.
#include "cc/ops/ranks.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace bhe {
namespace {

using tensorflow::shape_inference::NoOutputs;
using tensorflow::shape_inference::ScalarShape;

REGISTER_OP("BheTableSave")
    .Input("table: resource")
    .Output("chunks: string")
    .SetShapeFn(Ranks<1>)
    .Doc(R"doc(
A table's whole snapshot at once, for checkpoints.
)doc");

REGISTER_OP("BheTableRestore")
    .Input("table: resource")
    .Input("chunks: string")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Replaces a table with a whole snapshot, or fails and changes nothing.
)doc");

REGISTER_OP("BheTableExportDelta")
    .Input("table: resource")
    .Input("since: int64")
    .Output("delta: string")
    .Output("step: int64")
    .SetShapeFn(Ranks<0, 0>)
    .Doc(R"doc(
What has changed in a table after a step, for a copy at that step.

since: That step, or -1 for a delta that replaces a copy at any step.
step: The step that the delta leads to.
)doc");

REGISTER_OP("BheTableApplyDelta")
    .Input("table: resource")
    .Input("delta: string")
    .Output("step: int64")
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
Brings a copy up to date with a delta, and gives its new step.
)doc");

REGISTER_OP("BheSnapshotOpen")
    .Input("table: resource")
    .Output("stream: resource")
    .Attr("saving: bool")
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
Opens a stream that saves or loads a table a chunk at a time.

A stream that saves holds off the table's writers until it is closed.
)doc");

REGISTER_OP("BheSnapshotRead")
    .Input("stream: resource")
    .Output("chunk: string")
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
The next chunk of a stream that saves, or an empty string after the last.
)doc");

REGISTER_OP("BheSnapshotWrite")
    .Input("stream: resource")
    .Input("chunks: string")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Gives whole chunks to a stream that loads.
)doc");

REGISTER_OP("BheSnapshotCheck")
    .Input("stream: resource")
    .Output("whole: bool")
    .SetShapeFn(ScalarShape)
    .Doc(R"doc(
Fails unless what was written to a stream is a whole snapshot.

whole: Always true. A client reads it to wait for a server's answer.
)doc");

REGISTER_OP("BheSnapshotClose")
    .Input("stream: resource")
    .Attr("restore: bool")
    .Attr("weights_only: bool = false")
    .SetShapeFn(NoOutputs)
    .Doc(R"doc(
Closes a stream.

restore: Whether what was written to the stream becomes the table.
weights_only: Whether it comes without optimizers, as by Keras's set_weights.
)doc");

}  // namespace
}  // namespace bhe
