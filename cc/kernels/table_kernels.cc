// Making a table, and looking into and editing it outside of training.
#include <algorithm>
#include <vector>

#include "cc/core/table_edit.h"
#include "cc/core/table_pack.h"
#include "cc/kernels/table_kernel.h"
#include "cc/ops/table_attrs.h"

namespace bhe {
namespace {

class CreateKernel : public CoreKernel {
 public:
  explicit CreateKernel(OpKernelConstruction* context) : CoreKernel(context) {
    OP_REQUIRES_OK(context, ReadTableOptions(context, &options_));
    OP_REQUIRES_OK(context, context->GetAttr("label", &label_));
    OP_REQUIRES_OK(context, context->GetAttr("container", &container_));
    OP_REQUIRES_OK(context, context->GetAttr("shared_name", &shared_name_));
  }

 private:
  TableResource* Make(OpKernelContext* context) const {
    const auto* seed = DataOfShape<int64_t>("seed", context->input(0), {});
    const auto* initial = DataOfShape<float>("initial", context->input(1),
                                             {kInitialRows, options_.width()});
    const auto* rates =
        DataOfShape<double>("rates", context->input(2), {kNumRates});
    TableOptions options = options_;
    options.policy.beta = rates[kBeta];
    options.policy.p = rates[kP];
    options.policy.min_frequency = rates[kMinFrequency];
    options.l2reg_theta = rates[kL2regTheta];
    return new TableResource(label_, options, *seed, initial);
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

  TableOptions options_;
  std::string label_, container_, shared_name_;
};

absl::Status UpsertKeys(TableResource& resource, OpKernelContext* context) {
  Table& table = WithoutBudget(resource);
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
  WithoutBudget(resource).Write(
      [&](TableState& state) { Remove(keys.data(), keys.size(), state); });
  return absl::OkStatus();
}

absl::Status EvictKeys(TableResource& resource, OpKernelContext* context) {
  WithoutBudget(resource).Write(
      [&](TableState& state) { Evict(ExecutorOf(context), state); });
  return absl::OkStatus();
}

absl::Status DescribeKeys(TableResource& resource, OpKernelContext* context) {
  const Tensor& input = context->input(1);
  const auto keys = input.flat<int64_t>();
  int32_t* blocknums;
  float* frequencies;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, input.shape(), &blocknums));
  TF_RETURN_IF_ERROR(AllocateOutput(context, 1, input.shape(), &frequencies));
  WithoutBudget(resource).Read([&](const TableState& state) {
    const PolicyOptions& policy = state.options.policy;
    for (int64_t i = 0; i < keys.size(); ++i) {
      const Shard& shard = state.ShardOf(keys(i));
      const Cell* const cell = shard.index.Find(keys(i));
      frequencies[i] = cell ? state.policy.Frequency(shard.counters(*cell)) : 0;
      blocknums[i] = !cell ? policy.min_blocks
                     : policy.rule == PolicyRule::kNone
                         ? cell->stored
                         : state.policy.Width(*cell, shard.counters(*cell));
    }
  });
  return absl::OkStatus();
}

absl::Status ExportKeys(TableResource& resource, OpKernelContext* context) {
  return WithoutBudget(resource).Read([&](const TableState& state) {
    const std::vector<int64_t> sorted = state.SortedKeys(1);
    const int64_t count = sorted.size(), width = state.options.width();
    int64_t* keys;
    int32_t* blocknums;
    float* values;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {count}, &keys));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {count}, &blocknums));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {count, width}, &values));
    std::fill_n(values, count * width, 0.f);
    for (int64_t i = 0; i < count; ++i) {
      const Cell* const cell = state.ShardOf(sorted[i]).index.Find(sorted[i]);
      keys[i] = cell->key;
      blocknums[i] = cell->stored;
      state.Read(cell->key, cell, cell->stored, values + i * width);
    }
    return absl::OkStatus();
  });
}

absl::Status PackKeys(TableResource& resource, OpKernelContext* context) {
  const bool granted = *DataOfShape<bool>("granted", context->input(1), {});
  return WithoutBudget(resource).Read([&](const TableState& state) {
    const TablePack pack(state, granted);
    int64_t *keys, *seed;
    uint8_t* blocks;
    float *packed, *initial;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {pack.num_keys()}, &keys));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {pack.num_keys()}, &blocks));
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 2, {pack.num_blocks(), state.options.block_dim}, &packed));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 3, {}, &seed));
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 4, {kInitialRows, state.options.width()}, &initial));
    pack.Fill(keys, blocks, packed);
    *seed = static_cast<int64_t>(state.seed);
    std::copy(state.initial.begin(), state.initial.end(), initial);
    return absl::OkStatus();
  });
}

absl::Status Stats(TableResource& resource, OpKernelContext* context) {
  const TableOptions& options = resource.table.options();
  int64_t *by_width, *by_shard;
  TF_RETURN_IF_ERROR(
      AllocateOutput(context, 0, {options.max_stored() + 1}, &by_width));
  TF_RETURN_IF_ERROR(
      AllocateOutput(context, 1, {options.num_shards}, &by_shard));
  std::fill_n(by_width, options.max_stored() + 1, 0);
  return resource.table.Read([&](const TableState& state) {
    int64_t value_bytes = 0, slot_bytes = 0,
            index_bytes = state.journal.bytes();
    for (const Shard& shard : state.shards) {
      *by_shard++ = shard.index.size();
      index_bytes += shard.index.bytes();
      for (int blocks = 0; blocks <= options.max_stored(); ++blocks) {
        const RowPool& pool = shard.pools[blocks];
        by_width[blocks] += pool.live();
        value_bytes += pool.live() * pool.value_bytes();
        slot_bytes += pool.live() * pool.slot_floats() * sizeof(float);
        // Free rows count as overhead.
        index_bytes +=
            pool.end() * sizeof(Counters) +
            (pool.end() - pool.live()) *
                (pool.value_bytes() + pool.slot_floats() * sizeof(float));
      }
    }
    int index = 2;
    for (const int64_t value : {state.step, state.evictions, state.scans,
                                value_bytes, slot_bytes, index_bytes}) {
      int64_t* output;
      TF_RETURN_IF_ERROR(AllocateOutput(context, index++, {}, &output));
      *output = value;
    }
    return absl::OkStatus();
  });
}

BHE_REGISTER_CPU("BheTable", CreateKernel);
BHE_REGISTER_CPU("BheTableUpsert", FunctionKernel<TableResource, UpsertKeys>);
BHE_REGISTER_CPU("BheTableRemove", FunctionKernel<TableResource, RemoveKeys>);
BHE_REGISTER_CPU("BheTableEvict", FunctionKernel<TableResource, EvictKeys>);
BHE_REGISTER_CPU("BheTableDescribe",
                 FunctionKernel<TableResource, DescribeKeys>);
BHE_REGISTER_CPU("BheTableExport", FunctionKernel<TableResource, ExportKeys>);
BHE_REGISTER_CPU("BheTablePack", FunctionKernel<TableResource, PackKeys>);
BHE_REGISTER_CPU("BheTableStats", FunctionKernel<TableResource, Stats>);

}  // namespace
}  // namespace bhe
