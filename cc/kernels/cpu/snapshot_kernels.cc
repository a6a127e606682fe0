#include <mutex>
#include <optional>
#include <vector>

#include "cc/core/snapshot/delta.h"
#include "cc/core/snapshot/snapshot.h"
#include "cc/kernels/cpu/table_kernel.h"

namespace bhe {
namespace {

using tensorflow::tstring;

// Open for saving, for loading, or closed.
class Stream : public tensorflow::ResourceBase {
 public:
  Stream(TableResource& resource, bool saving)
      : table_(tsl::core::GetNewRef(&resource)) {
    saving ? void(writer.emplace(resource.table))
           : void(reader.emplace(resource.table));
  }
  std::string DebugString() const override { return table_->DebugString(); }

 private:
  // First, so that it outlives the two below.
  const tensorflow::core::RefCountPtr<TableResource> table_;

 public:
  std::mutex mutex;  // Guards both.
  std::optional<SnapshotWriter> writer;
  std::optional<SnapshotReader> reader;
};

void FeedAll(const Tensor& chunks, SnapshotReader& reader) {
  const auto flat = chunks.flat<tstring>();
  for (int64_t i = 0; i < flat.size(); ++i)
    reader.Feed({flat(i).data(), flat(i).size()});
}

absl::Status Save(TableResource& resource, OpKernelContext* context) {
  std::vector<tstring> chunks;
  SnapshotWriter writer(resource.table);
  for (std::string chunk; !(chunk = writer.Next()).empty();)
    chunks.emplace_back(chunk);
  tstring* output;
  TF_RETURN_IF_ERROR(AllocateOutput(
      context, 0, {static_cast<int64_t>(chunks.size())}, &output));
  std::move(chunks.begin(), chunks.end(), output);
  return absl::OkStatus();
}

absl::Status Restore(TableResource& resource, OpKernelContext* context) {
  SnapshotReader reader(resource.table);
  FeedAll(context->input(1), reader);
  reader.Finish();
  return absl::OkStatus();
}

absl::Status ExportDelta(TableResource& resource, OpKernelContext* context) {
  const int64_t since = *DataOfShape<int64_t>("since", context->input(1), {});
  tstring* delta;
  int64_t* step;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &delta));
  TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {}, &step));
  *delta = WriteDelta(WithBlocks(resource), since, *step);
  return absl::OkStatus();
}

absl::Status ImportDelta(TableResource& resource, OpKernelContext* context) {
  const tstring& delta = *DataOfShape<tstring>("delta", context->input(1), {});
  int64_t* step;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &step));
  *step = ApplyDelta(WithBlocks(resource), {delta.data(), delta.size()});
  return absl::OkStatus();
}

class OpenKernel : public TableKernel {
 public:
  explicit OpenKernel(OpKernelConstruction* context) : TableKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("saving", &saving_));
  }

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor&) override {
    return OutputOwningHandle(context, new Stream(resource, saving_));
  }

  bool saving_ = false;
};

absl::Status ReadChunk(Stream& stream, OpKernelContext* context) {
  const std::lock_guard<std::mutex> lock(stream.mutex);
  if (!stream.writer) Refuse("the stream is not open for saving");
  tstring* chunk;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &chunk));
  *chunk = stream.writer->Next();
  return absl::OkStatus();
}

absl::Status WriteChunks(Stream& stream, OpKernelContext* context) {
  const std::lock_guard<std::mutex> lock(stream.mutex);
  if (!stream.reader) Refuse("the stream is not open for loading");
  FeedAll(context->input(1), *stream.reader);
  return absl::OkStatus();
}

absl::Status CheckStream(Stream& stream, OpKernelContext* context) {
  const std::lock_guard<std::mutex> lock(stream.mutex);
  if (!stream.reader) Refuse("the stream is not open for loading");
  stream.reader->CheckComplete();
  bool* whole;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &whole));
  *whole = true;
  return absl::OkStatus();
}

class CloseKernel : public ResourceKernel<Stream> {
 public:
  explicit CloseKernel(OpKernelConstruction* context)
      : ResourceKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("restore", &restore_));
    OP_REQUIRES_OK(context, context->GetAttr("weights_only", &weights_only_));
  }

 private:
  absl::Status RunOn(Stream& stream, OpKernelContext*,
                     const Executor&) override {
    const std::lock_guard<std::mutex> lock(stream.mutex);
    if (restore_ && !stream.reader)
      Refuse("the stream is not open for loading");
    if (restore_) stream.reader->Finish(weights_only_);
    stream.writer.reset();
    stream.reader.reset();
    return absl::OkStatus();
  }

  bool restore_ = false;
  bool weights_only_ = false;
};

BHE_REGISTER_CPU("BheTableSave", FunctionKernel<TableResource, Save>);
BHE_REGISTER_CPU("BheTableRestore", FunctionKernel<TableResource, Restore>);
BHE_REGISTER_CPU("BheTableExportDelta",
                 FunctionKernel<TableResource, ExportDelta>);
BHE_REGISTER_CPU("BheTableApplyDelta",
                 FunctionKernel<TableResource, ImportDelta>);
BHE_REGISTER_CPU("BheSnapshotOpen", OpenKernel);
BHE_REGISTER_CPU("BheSnapshotRead", FunctionKernel<Stream, ReadChunk>);
BHE_REGISTER_CPU("BheSnapshotWrite", FunctionKernel<Stream, WriteChunks>);
BHE_REGISTER_CPU("BheSnapshotCheck", FunctionKernel<Stream, CheckStream>);
BHE_REGISTER_CPU("BheSnapshotClose", CloseKernel);

}  // namespace
}  // namespace bhe
