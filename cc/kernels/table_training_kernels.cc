// A step of training: look up, park the gradient, commit.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "cc/core/table_gather.h"
#include "cc/kernels/table_kernel.h"
#include "cc/ops/table_attrs.h"

namespace bhe {
namespace {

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

// The anchor is the last input.
void CheckAnchor(const Table& table, OpKernelContext* context) {
  const auto anchor = context->input(context->num_inputs() - 1).flat<float>();
  if (std::count(anchor.data(), anchor.data() + anchor.size(), 0.f) !=
      anchor.size()) {
    Refuse("\"", table.name(),
           "\" is not being trained, as its anchor was changed like an "
           "ordinary variable. Apply a Keras 3 "
           "optimizer to its trainable_variables, not to "
           "tape.watched_variables(), and use no "
           "tf.compat.v1 or tf_keras optimizer on it");
  }
}

absl::Status OutputReceipt(Table& table, SparseGradient gradient,
                           OpKernelContext* context) {
  float* receipt;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {kReceiptSize}, &receipt));
  table.WithParking(
      [&](Parking& parking) { parking.Park(std::move(gradient), receipt); });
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
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, shape, &output));
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 1, context->input(1).shape(), &blocks_read));
    table.Read([&](const TableState& state) {
      LookupInTable(executor, state, batch, output, blocks_read);
    });
    return absl::OkStatus();
  }

  int64_t width_ = 0;
};

class ParkKernel : public BatchKernel {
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
        table, GradientOfLookup(executor, table.options(), batch, upstream),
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
    TF_RETURN_IF_ERROR(table.Read([&](const TableState& state) {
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

// From the keys, blocks, counts and values at inputs 1 to 4.
SparseGradient ReadPacked(const Table& table, OpKernelContext* context,
                          const Executor& executor) {
  const int64_t block_dim = table.options().block_dim;
  TableBatch distinct;
  const TensorShape shape = ReadBatch<float>(context, {}, distinct);
  distinct.blocknums = DataOfShape<int64_t>("blocks", context->input(2), shape);
  CheckBatch(distinct, table.options().num_blocks, table.name());
  const auto* counts = DataOfShape<float>("counts", context->input(3), shape);
  for (int64_t i = 0; i < distinct.keys.count; ++i) {
    if (!(counts[i] >= 0) || std::isinf(counts[i]))
      Refuse("counts[", i, "] = ", counts[i], "; use finite numbers from 0 up");
  }
  const int64_t rows = std::accumulate(
      distinct.blocknums, distinct.blocknums + distinct.keys.count, int64_t{0});
  const auto* upstream =
      DataOfShape<float>("upstream", context->input(4), {rows, block_dim});
  return GradientOfGather(executor, block_dim, distinct, counts, upstream);
}

class ParkPackedKernel : public TableKernel {
 public:
  using TableKernel::TableKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    return OutputReceipt(table, ReadPacked(table, context, executor), context);
  }
};

absl::Status Adopt(TableResource& resource, OpKernelContext* context) {
  CheckAnchor(resource.table, context);
  context->set_output(0, context->input(4));
  return absl::OkStatus();
}

// What the receipts at input 1 stand for.
std::vector<ScaledGradient> Claim(Table& table, OpKernelContext* context) {
  const auto* receipts =
      DataOfShape<float>("receipts", context->input(1), {kReceiptSize});
  return table.WithParking(
      [&](const Parking& parking) { return parking.Claim(receipts); });
}

class TakeKernel : public TableKernel {
 public:
  using TableKernel::TableKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    const int64_t block_dim = table.options().block_dim;
    const std::vector<ScaledGradient> terms = Claim(table, context);
    const auto [sum, factor] = SumGradients(executor, block_dim, terms);
    int64_t *keys, *blocks;
    float *counts, *values;
    bool* is_step;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {sum->size()}, &keys));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {sum->size()}, &blocks));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {sum->size()}, &counts));
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 3, {sum->offsets.back() / block_dim, block_dim}, &values));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 4, {}, &is_step));
    std::copy(sum->keys.begin(), sum->keys.end(), keys);
    std::copy(sum->blocks.begin(), sum->blocks.end(), blocks);
    std::copy(sum->counts.begin(), sum->counts.end(), counts);
    for (int64_t i = 0; i < sum->offsets.back(); ++i)
      values[i] = sum->values[i] * factor;
    *is_step = !terms.empty();
    if (*is_step)
      table.WithParking([&](Parking& parking) { parking.Release(terms); });
    return absl::OkStatus();
  }
};

template <bool kCommit, bool kTaken>
class UpdateKernel : public TableKernel {
 public:
  explicit UpdateKernel(OpKernelConstruction* context) : TableKernel(context) {
    OP_REQUIRES_OK(
        context, Guarded([&] {
          kind_ = ParseRuleKind(Attr<std::string>(context, "rule"));
          names_ = Attr<std::vector<std::string>>(context, "setting_names");
          OptionalInputs<OpKernelConstruction> inputs{context, kSettings + 1};
          extra_gradient_ = inputs.Next("has_extra_gradient");
          if (kCommit) constrained_ = inputs.Next("has_constrained");
          return absl::OkStatus();
        }));
  }

 private:
  static constexpr int kSettings = kTaken ? 6 : 2;  // The input.

  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    const auto* settings =
        DataOfShape<double>("settings", context->input(kSettings),
                            {static_cast<int64_t>(names_.size())});
    Update update;
    update.settings.kind = kind_;
    for (const std::string& name : names_)
      update.settings.Set(name, *settings++);

    std::vector<ScaledGradient> terms;
    if (!kTaken) {
      terms = Claim(table, context);
    } else if (*DataOfShape<bool>("is_step", context->input(5), {})) {
      terms = {{std::make_shared<SparseGradient>(
                    ReadPacked(table, context, executor)),
                1}};
    }
    update.sum = SumGradients(executor, table.options().block_dim, terms);
    const TensorShape shape{update.sum.gradient->size(),
                            table.options().width()};
    if (const Tensor* extra = OptionalInput(context, extra_gradient_)) {
      update.extra_gradient =
          DataOfShape<float>("the regularizer's gradient", *extra, shape);
    }
    if (const Tensor* pair = OptionalInput(context, constrained_)) {
      update.constrained =
          DataOfShape<float>("the constraint's result", *pair,
                             {2, shape.dim_size(0), shape.dim_size(1)});
    }

    // No terms is no step: the optimizer is only accumulating.
    if (kCommit) {
      if (!terms.empty()) table.Commit(executor, update, terms);
      return absl::OkStatus();
    }
    float *before, *after;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, shape, &before));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, shape, &after));
    if (!terms.empty()) {
      table.Read([&](const TableState& state) {
        PreviewUpdate(executor, state, update, before, after);
      });
    }
    return absl::OkStatus();
  }

  RuleKind kind_ = RuleKind::kNone;
  std::vector<std::string> names_;
  int extra_gradient_ = kAbsent;
  int constrained_ = kAbsent;
};

BHE_REGISTER_CPU("BheTableLookup", LookupKernel);
BHE_REGISTER_CPU("BheTablePark", ParkKernel);
BHE_REGISTER_CPU("BheTableGather", GatherKernel);
BHE_REGISTER_CPU("BheTableParkPacked", ParkPackedKernel);
BHE_REGISTER_CPU("BheTableAdopt", FunctionKernel<TableResource, Adopt>);
BHE_REGISTER_CPU("BheTableTake", TakeKernel);
BHE_REGISTER_CPU("BheTablePreview", UpdateKernel<false, false>);
BHE_REGISTER_CPU("BheTablePreviewTaken", UpdateKernel<false, true>);
BHE_REGISTER_CPU("BheTableCommit", UpdateKernel<true, false>);
BHE_REGISTER_CPU("BheTableCommitTaken", UpdateKernel<true, true>);

}  // namespace
}  // namespace bhe
