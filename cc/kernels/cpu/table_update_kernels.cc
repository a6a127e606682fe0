// What becomes of pending gradients: they are taken out, accumulated, previewed
// or committed.
#include <algorithm>
#include <vector>

#include "cc/kernels/cpu/table_kernel.h"
#include "cc/ops/table_attrs.h"

namespace bhe {
namespace {

// What the receipts at input 1 stand for.
std::vector<ScaledGradient> Resolve(Table& table, OpKernelContext* context) {
  const auto* receipts =
      DataOfShape<float>("receipts", context->input(1), {kReceiptSize});
  return table.WithPending([&](const PendingGradients& pending) {
    return pending.Resolve(receipts, table.name());
  });
}

class TakeKernel : public TableKernel {
 public:
  explicit TakeKernel(OpKernelConstruction* context) : TableKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("keep", &keep_));
  }

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    const int64_t block_dim = table.options().block_dim;
    const std::vector<ScaledGradient> terms = Resolve(table, context);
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
    if (*is_step && !keep_)
      table.WithPending(
          [&](PendingGradients& pending) { pending.Release(terms); });
    return absl::OkStatus();
  }

  bool keep_ = false;
};

absl::Status GradientBytes(TableResource& resource, OpKernelContext* context) {
  Table& table = resource.table;
  int64_t bytes = table.WithPending(
      [](const PendingGradients& pending) { return pending.bytes(); });
  table.ReadAtOnce(
      [&](const TableState& state) { bytes += state.AccumulatedBytes(); });
  return OutputScalars(context, 0, {bytes});
}

// The base of the kernels that take an optimizer's rule and settings.
class OptimizerKernel : public TableKernel {
 public:
  explicit OptimizerKernel(OpKernelConstruction* context)
      : TableKernel(context) {
    OP_REQUIRES_OK(context, Guarded([&] {
                     kind_ = ParseRuleKind(Attr<std::string>(context, "rule"));
                     names_ = Attr<std::vector<std::string>>(context,
                                                             "setting_names");
                     return absl::OkStatus();
                   }));
  }

 protected:
  // An update with no gradient yet.
  Update ReadSettings(const Tensor& tensor) const {
    const auto* value = DataOfShape<double>(
        "settings", tensor, {static_cast<int64_t>(names_.size())});
    Update update;
    update.settings.kind = kind_;
    for (const std::string& name : names_) {
      if (!update.caller.Set(name, *value)) update.settings.Set(name, *value);
      ++value;
    }
    return update;
  }

 private:
  RuleKind kind_ = RuleKind::kNone;
  std::vector<std::string> names_;
};

class AccumulateKernel : public OptimizerKernel {
 public:
  using OptimizerKernel::OptimizerKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    const Update update = ReadSettings(context->input(2));
    const auto* old = DataOfShape<float>("version_1_receipts",
                                         context->input(3), {kReceiptSize});
    float* receipt;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {kReceiptSize}, &receipt));
    table.Accumulate(executor, update, Resolve(table, context), old, receipt);
    return absl::OkStatus();
  }
};

// Outputs the gradient's keys, and their rows of the matrix that is the last
// input, which `update` is then to change.
absl::Status OutputRows(const Table& table, OpKernelContext* context,
                        const Executor& executor, Update& update) {
  if (table.options().value_type != ValueType::kNone)
    Refuse("\"", table.name(), "\" has values of its own");
  const Tensor& matrix = context->input(context->num_inputs() - 1);
  const int64_t width = table.options().width();
  CheckShape(matrix.dims() == 2 && matrix.dim_size(1) == width, "the matrix",
             matrix, "be as wide as the table");
  const std::vector<int64_t>& keys = update.sum.gradient->keys;
  const int64_t count = keys.size(), limit = matrix.dim_size(0);
  for (const int64_t key : keys) {
    if (key < 0 || key >= limit)
      Refuse("the gradient has row ", key, ", but the matrix has ", limit);
  }
  int64_t* rows;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {count}, &rows));
  TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {count, width}, &update.rows));
  std::copy(keys.begin(), keys.end(), rows);
  const float* const from = matrix.flat<float>().data();
  constexpr int64_t kAhead = 16;
  executor.ForRanges(count, width + kCostPerFind, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      if (i + kAhead < end) PrefetchRow(from, keys[i + kAhead], width);
      std::copy_n(from + keys[i] * width, width, update.rows + i * width);
    }
  });
  return absl::OkStatus();
}

enum class Action { kPreview, kCommit, kCommitRows };

// The gradient comes as tensors if kExplicit, and else as receipts.
template <Action kAction, bool kExplicit>
class UpdateKernel : public OptimizerKernel {
 public:
  explicit UpdateKernel(OpKernelConstruction* context)
      : OptimizerKernel(context) {
    OP_REQUIRES_OK(context, Guarded([&] {
                     OptionalInputs<OpKernelConstruction> inputs{context,
                                                                 kSettings + 1};
                     extra_gradient_ = inputs.Next("has_extra_gradient");
                     if (kAction == Action::kCommit)
                       constrained_ = inputs.Next("has_constrained");
                     return absl::OkStatus();
                   }));
  }

 private:
  static constexpr int kSettings = kExplicit ? 6 : 2;  // The input.

  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = resource.table;
    Update update = ReadSettings(context->input(kSettings));
    std::vector<ScaledGradient> terms;
    if (!kExplicit) {
      terms = Resolve(table, context);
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

    if (kAction == Action::kCommitRows)
      TF_RETURN_IF_ERROR(OutputRows(table, context, executor, update));
    if (kAction != Action::kPreview) {
      table.Commit(executor, update, terms);
      return absl::OkStatus();
    }
    float *before, *after;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, shape, &before));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, shape, &after));
    if (!terms.empty()) {
      table.ReadAtOnce([&](const TableState& state) {
        PreviewUpdate(executor, state, update, before, after);
      });
    }
    return absl::OkStatus();
  }

  int extra_gradient_ = kAbsent;
  int constrained_ = kAbsent;
};

BHE_REGISTER_CPU("BheTableTake", TakeKernel);
BHE_REGISTER_CPU("BheTableGradientBytes",
                 FunctionKernel<TableResource, GradientBytes>);
BHE_REGISTER_CPU("BheTableAccumulate", AccumulateKernel);
BHE_REGISTER_CPU("BheTablePreview", UpdateKernel<Action::kPreview, false>);
BHE_REGISTER_CPU("BheTablePreviewTaken", UpdateKernel<Action::kPreview, true>);
BHE_REGISTER_CPU("BheTableCommit", UpdateKernel<Action::kCommit, false>);
BHE_REGISTER_CPU("BheTableCommitTaken", UpdateKernel<Action::kCommit, true>);
BHE_REGISTER_CPU("BheTableCommitRows",
                 UpdateKernel<Action::kCommitRows, false>);

}  // namespace
}  // namespace bhe
