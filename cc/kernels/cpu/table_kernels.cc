// Making a table, and looking into and editing it outside of training.
#include <algorithm>
#include <vector>

#include "cc/core/blocks/edit.h"
#include "cc/core/blocks/export.h"
#include "cc/kernels/cpu/table_kernel.h"
#include "cc/ops/table_attrs.h"

namespace bhe {
namespace {

class CreateKernel : public CoreKernel {
 public:
  explicit CreateKernel(OpKernelConstruction* context) : CoreKernel(context) {
    OP_REQUIRES_OK(context, ReadTableAttrs(context, &attrs_));
    OP_REQUIRES_OK(context, context->GetAttr("label", &label_));
    OP_REQUIRES_OK(context, context->GetAttr("container", &container_));
    OP_REQUIRES_OK(context, context->GetAttr("shared_name", &shared_name_));
  }

 private:
  TableResource* Make(OpKernelContext* context) const {
    const auto* seed = DataOfShape<int64_t>("seed", context->input(0), {});
    const auto* initial = DataOfShape<float>(
        "initial", context->input(1), {kInitialRows, attrs_.table.width()});
    const auto* rates =
        DataOfShape<double>("rates", context->input(2), {kNumRates});
    return new TableResource(label_, attrs_.With(rates), *seed, initial);
  }

  absl::Status Run(OpKernelContext* context, const Executor&) override {
    if (shared_name_.empty()) return OutputOwningHandle(context, Make(context));
    tensorflow::ResourceHandle* handle;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &handle));
    *handle = tensorflow::MakeResourceHandle<TableResource>(context, container_,
                                                            shared_name_);
    tensorflow::core::RefCountPtr<TableResource> resource;
    return tensorflow::LookupOrCreateResource<TableResource>(
        context, *handle, &resource, [&](TableResource** made) {
          return Guarded([&] {
            *made = Make(context);
            return absl::OkStatus();
          });
        });
  }

  TableAttrs attrs_;
  std::string label_, container_, shared_name_;
};

absl::Status UpsertKeys(TableResource& resource, OpKernelContext* context) {
  Table& table = WithBlocks(resource);
  const Tensor& keys = context->input(1);
  TableBatch batch;
  TensorShape shape = ReadBatch<float>(context, {}, batch);
  ReadBlocknums(context->input(3), keys, batch);
  CheckBatch(batch, table.options().num_blocks, table.name());
  if (context->num_inputs() > 5)
    Refuse("pass one tensor of frequencies or none");
  const float* const frequencies =
      context->num_inputs() == 5
          ? DataOfShape<float>("frequencies", context->input(4), shape)
          : nullptr;
  TF_RETURN_IF_ERROR(shape.AddDimWithStatus(table.options().width()));
  const auto* values = DataOfShape<float>("values", context->input(2), shape);
  table.Write([&](TableState& state) {
    Upsert(ExecutorOf(context), batch, values, frequencies, state);
  });
  return absl::OkStatus();
}

absl::Status RemoveKeys(TableResource& resource, OpKernelContext* context) {
  const auto keys = context->input(1).flat<int64_t>();
  WithBlocks(resource).Write(
      [&](TableState& state) { Remove(keys.data(), keys.size(), state); });
  return absl::OkStatus();
}

absl::Status EvictNow(TableResource& resource, OpKernelContext* context) {
  WithBlocks(resource).Write(
      [&](TableState& state) { Evict(ExecutorOf(context), state); });
  return absl::OkStatus();
}

absl::Status Describe(TableResource& resource, OpKernelContext* context) {
  const Tensor& input = context->input(1);
  const auto keys = input.flat<int64_t>();
  int32_t* blocknums;
  float* frequencies;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, input.shape(), &blocknums));
  TF_RETURN_IF_ERROR(AllocateOutput(context, 1, input.shape(), &frequencies));
  WithBlocks(resource).Read([&](const TableState& state) {
    DescribeKeys(state, keys.data(), keys.size(), blocknums, frequencies);
  });
  return absl::OkStatus();
}

absl::Status ExportKeys(TableResource& resource, OpKernelContext* context) {
  return WithBlocks(resource).Read([&](const TableState& state) {
    const std::vector<int64_t> keys = state.store.SortedKeys(1);
    const int64_t count = keys.size(), width = state.options.width();
    int32_t* blocknums;
    float* values;
    TF_RETURN_IF_ERROR(OutputVector(context, 0, keys));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {count}, &blocknums));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {count, width}, &values));
    ExportRows(state, keys, blocknums, values);
    return absl::OkStatus();
  });
}

absl::Status PackKeys(TableResource& resource, OpKernelContext* context) {
  const bool earned = *DataOfShape<bool>("granted", context->input(1), {});
  return WithBlocks(resource).Read([&](const TableState& state) {
    const TablePack pack(state, earned);
    int64_t* keys;
    uint8_t* blocks;
    float* packed;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {pack.num_keys()}, &keys));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {pack.num_keys()}, &blocks));
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 2, {pack.num_blocks(), state.options.block_dim}, &packed));
    pack.Fill(keys, blocks, packed);
    TF_RETURN_IF_ERROR(OutputScalars(
        context, 3, {static_cast<int64_t>(state.initial->seed())}));
    return OutputCopy(context, 4, {kInitialRows, state.options.width()},
                      state.initial->rows().data());
  });
}

absl::Status TableStats(TableResource& resource, OpKernelContext* context) {
  return resource.table.Read([&](const TableState& state) {
    TF_RETURN_IF_ERROR(OutputVector(context, 0, state.store.KeysBySizeClass()));
    TF_RETURN_IF_ERROR(OutputVector(context, 1, state.store.KeysByShard()));
    const StoreBytes bytes = state.store.bytes();
    return OutputScalars(
        context, 2,
        {state.step, state.evictions, state.scans, bytes.values, bytes.slots,
         bytes.overhead + state.journal.bytes()});
  });
}

absl::Status TableStep(TableResource& resource, OpKernelContext* context) {
  return resource.table.ReadAtOnce([&](const TableState& state) {
    return OutputScalars(context, 0, {state.step});
  });
}

absl::Status KeysByRange(TableResource& resource, OpKernelContext* context) {
  const auto borders = context->input(1).flat<int64_t>();
  const int64_t *first = borders.data(), *end = first + borders.size();
  if (!std::is_sorted(first, end)) Refuse("the borders must ascend");
  return resource.table.Read([&](const TableState& state) {
    const int64_t classes = state.store.num_size_classes();
    std::vector<int64_t> counts((borders.size() + 1) * classes);
    state.store.ForEach([&](Row row) {
      const int64_t range = std::upper_bound(first, end, row.key()) - first;
      ++counts[range * classes + row.size_class()];
    });
    return OutputCopy(context, 0, {borders.size() + 1, classes}, counts.data());
  });
}

BHE_REGISTER_CPU("BheTable", CreateKernel);
BHE_REGISTER_CPU("BheTableUpsert", FunctionKernel<TableResource, UpsertKeys>);
BHE_REGISTER_CPU("BheTableRemove", FunctionKernel<TableResource, RemoveKeys>);
BHE_REGISTER_CPU("BheTableEvict", FunctionKernel<TableResource, EvictNow>);
BHE_REGISTER_CPU("BheTableDescribe", FunctionKernel<TableResource, Describe>);
BHE_REGISTER_CPU("BheTableExport", FunctionKernel<TableResource, ExportKeys>);
BHE_REGISTER_CPU("BheTablePack", FunctionKernel<TableResource, PackKeys>);
BHE_REGISTER_CPU("BheTableKeysByRange",
                 FunctionKernel<TableResource, KeysByRange>);
BHE_REGISTER_CPU("BheTableStep", FunctionKernel<TableResource, TableStep>);
BHE_REGISTER_CPU("BheTableStats", FunctionKernel<TableResource, TableStats>);

}  // namespace
}  // namespace bhe
