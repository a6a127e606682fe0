// A lookup, and the backward pass that makes its gradient pending.
#include <utility>

#include "cc/core/table/gather.h"
#include "cc/core/table/table_lookup.h"
#include "cc/kernels/cpu/recycled_output.h"
#include "cc/kernels/cpu/table_kernel.h"
#include "cc/ops/table_attrs.h"

namespace bhe {
namespace {

// A batch that names its blocks could read those that a fold has taken away.
template <typename Body>
auto ReadFor(const Executor& executor, const TableBatch& batch,
             const Table& table, const Body& body) {
  return batch.blocknums != nullptr
             ? table.Read(body)
             : table.LookUp(executor, batch.keys.count, body);
}

// Returns the shape of the output, less its last axis.
TensorShape ReadTableBatch(const Table& table, OpKernelContext* context,
                           const TableLookupAttrs& attrs, TableBatch& batch) {
  batch.combiner = attrs.combiner;
  const TensorShape shape = ReadBatch<float>(context, attrs, batch);
  if (const Tensor* blocknums = OptionalInput(context, attrs.blocknums)) {
    ReadBlocknums(*blocknums, context->input(1), batch);
  }
  CheckBatch(batch, table.options().num_blocks, table.name());
  return shape;
}

absl::Status OutputReceipt(Table& table, SparseGradient gradient,
                           OpKernelContext* context) {
  float* receipt;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {kReceiptSize}, &receipt));
  const ScaledGradient term{
      std::make_shared<SparseGradient>(std::move(gradient)), 1};
  table.WithPending(
      [&](PendingGradients& pending) { pending.Add(term, receipt); });
  return absl::OkStatus();
}

// Checks the inputs that the lookup and its gradient share.
class BatchKernel : public TableKernel {
 public:
  explicit BatchKernel(OpKernelConstruction* context) : TableKernel(context) {
    OP_REQUIRES_OK(context, ReadTableLookupAttrs(context, &attrs_));
  }

 protected:
  absl::Status Read(const Table& table, OpKernelContext* context,
                    TableBatch& batch, TensorShape& output_shape) const {
    output_shape = ReadTableBatch(table, context, attrs_, batch);
    return output_shape.AddDimWithStatus(table.options().width());
  }

 private:
  TableLookupAttrs attrs_;
};

class LookupKernel : public BatchKernel {
 public:
  explicit LookupKernel(OpKernelConstruction* context) : BatchKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("width", &width_));
  }

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    const Table& table = resource.table;
    if (width_ != table.options().width()) {
      Refuse("width = ", width_, ", but the table's is ",
             table.options().width());
    }
    CheckAnchor(table, context);
    TableBatch batch;
    TensorShape shape;
    TF_RETURN_IF_ERROR(Read(table, context, batch, shape));
    float* output;
    int64_t* blocks_read;
    TF_RETURN_IF_ERROR(AllocateRecycledOutput(context, 0, shape, &output));
    TF_RETURN_IF_ERROR(AllocateRecycledOutput(
        context, 1, context->input(1).shape(), &blocks_read));
    ReadFor(executor, batch, table, [&](const TableState& state) {
      LookupInTable(executor, state, batch, output, blocks_read);
    });
    return absl::OkStatus();
  }

  int64_t width_ = 0;
};

class GradientKernel : public BatchKernel {
 public:
  using BatchKernel::BatchKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    TableBatch batch;
    TensorShape shape;
    TF_RETURN_IF_ERROR(Read(table, context, batch, shape));
    if (batch.blocknums == nullptr && batch.keys.count > 0)
      Refuse("pass the blocks that the lookup read as blocknums");
    const auto* upstream = DataOfShape<float>(
        "upstream", context->input(context->num_inputs() - 1), shape);
    return OutputReceipt(
        table,
        GradientOfLookup(executor, table.options().block_dim,
                         table.options().num_blocks, batch, upstream),
        context);
  }
};

class GatherKernel : public TableKernel {
 public:
  explicit GatherKernel(OpKernelConstruction* context) : TableKernel(context) {
    OP_REQUIRES_OK(context, ReadGatherAttrs(context, &attrs_));
    OP_REQUIRES_OK(context, context->GetAttr("block_dim", &block_dim_));
  }

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    const Table& table = resource.table;
    if (block_dim_ != table.options().block_dim) {
      Refuse("block_dim = ", block_dim_, ", but the table's is ",
             table.options().block_dim);
    }
    CheckAnchor(table, context);
    TableBatch batch;
    const TensorShape shape = ReadTableBatch(table, context, attrs_, batch);
    Gather gather(batch);
    int64_t *spans, *distinct, *blocks;
    float* counts;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, shape, &spans));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {gather.size()}, &distinct));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 3, {gather.size()}, &blocks));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 4, {gather.size()}, &counts));
    TF_RETURN_IF_ERROR(
        ReadFor(executor, batch, table, [&](const TableState& state) {
          const int64_t rows = gather.Find(executor, state);
          float* packed;
          TF_RETURN_IF_ERROR(
              AllocateOutput(context, 0, {rows, block_dim_}, &packed));
          gather.Pack(executor, state, packed);
          return absl::OkStatus();
        }));
    gather.Describe(spans, distinct, blocks, counts);
    return absl::OkStatus();
  }

  TableLookupAttrs attrs_;
  int64_t block_dim_ = 0;
};

class PackedGradientKernel : public TableKernel {
 public:
  using TableKernel::TableKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    return OutputReceipt(table, ReadPacked(table, context, executor), context);
  }
};

absl::Status PassPacked(TableResource& resource, OpKernelContext* context) {
  CheckAnchor(resource.table, context);
  context->set_output(0, context->input(4));
  return absl::OkStatus();
}

BHE_REGISTER_CPU("BheTableLookup", LookupKernel);
BHE_REGISTER_CPU("BheTablePark", GradientKernel);
BHE_REGISTER_CPU("BheTableGather", GatherKernel);
BHE_REGISTER_CPU("BheTableParkPacked", PackedGradientKernel);
BHE_REGISTER_CPU("BheTableAdopt", FunctionKernel<TableResource, PassPacked>);

}  // namespace
}  // namespace bhe
