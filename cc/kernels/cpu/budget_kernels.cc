// What only a table with a budget does.
#include <vector>

#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/stored_rows.h"
#include "cc/core/budget/warm_start.h"
#include "cc/kernels/cpu/table_kernel.h"

namespace bhe {
namespace {

Table& WithBudget(TableResource& resource) {
  if (resource.table.options().policy_as<BudgetOptions>() == nullptr)
    Refuse("\"", resource.table.name(), "\" has no budget");
  return resource.table;
}

absl::Status BudgetStats(TableResource& resource, OpKernelContext* context) {
  return WithBudget(resource).Read([&](const TableState& state) {
    const BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
    const int bits = budget.FinestBits(state.store);
    return OutputScalars(context, 0,
                         {budget.FrozenBytes(state.store, bits),
                          SharedBytes(budget.shared, bits), bits,
                          budget.TrainingBytes(state.store.slot_layout())});
  });
}

absl::Status PackBudget(TableResource& resource, OpKernelContext* context) {
  Table& table = WithBudget(resource);
  table.Write([](TableState& state) {
    state.policy_as<BudgetPolicy>()->Fit(Executor(), state);
  });
  return table.Read([&](const TableState& state) {
    const BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
    const RowStore& store = state.store;
    std::vector<int64_t> counts = store.KeysBySizeClass();
    counts.erase(counts.begin());
    const int64_t num_values = store.bytes().values / sizeof(float);
    int64_t* hashes;
    float* values;
    TF_RETURN_IF_ERROR(OutputVector(context, 0, counts));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {store.size()}, &hashes));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {num_values}, &values));
    PackOwnRows(state, hashes, values);
    const SharedMatrix &wide = budget.shared.wide,
                       &narrow = budget.shared.narrow;
    TF_RETURN_IF_ERROR(
        OutputCopy(context, 3, {wide.rows, wide.width}, wide.values.data()));
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 4, {narrow.rows, narrow.width}, &values));
    budget.shared.ForEachNarrowRow(
        [&](int64_t row) { *values++ = *narrow.row(row); });
    return OutputScalars(
        context, 5,
        {static_cast<int64_t>(state.initial->seed()), budget.FinestBits(store),
         budget.shared.narrow_map.places()});
  });
}

absl::Status BudgetKeys(TableResource& resource, OpKernelContext* context) {
  return WithBudget(resource).Read([&](const TableState& state) {
    const std::vector<int64_t> keys = state.store.SortedKeys(1);
    std::vector<float> counts(keys.size());
    state.store.FindEach(keys,
                         [&](int64_t i, Row row) { counts[i] = row.count(); });
    TF_RETURN_IF_ERROR(OutputVector(context, 0, keys));
    return OutputVector(context, 1, counts);
  });
}

class BudgetUpsertKernel : public TableKernel {
 public:
  using TableKernel::TableKernel;

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    Table& table = WithBudget(resource);
    const Tensor& keys = context->input(1);
    TensorShape shape = keys.shape();
    if (context->num_inputs() > 4) Refuse("counts must be one tensor, or none");
    const float* const counts =
        context->num_inputs() > 3
            ? DataOfShape<float>("counts", context->input(3), shape)
            : nullptr;
    TF_RETURN_IF_ERROR(shape.AddDimWithStatus(table.options().width()));
    const auto* vectors =
        DataOfShape<float>("vectors", context->input(2), shape);
    table.Write([&](TableState& state) {
      WarmStart(executor, keys.flat<int64_t>().data(), keys.NumElements(),
                vectors, counts, state);
    });
    return absl::OkStatus();
  }
};

class BudgetResizeKernel : public TableKernel {
 public:
  explicit BudgetResizeKernel(OpKernelConstruction* context)
      : TableKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("retrain", &retrain_));
  }

 private:
  absl::Status RunOn(TableResource& resource, OpKernelContext* context,
                     const Executor& executor) override {
    const int64_t memory =
        *DataOfShape<int64_t>("memory", context->input(1), {});
    WithBudget(resource).Write([&](TableState& state) {
      BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
      const auto overreach = budget.Resize(executor, memory, retrain_, state);
      if (!overreach) return;
      Refuse("\"", resource.table.name(), "\" keeps its ", budget.memory,
             " bytes, since with memory = ", memory, " ",
             overreach->loss.Describe(), ". Use memory = ", overreach->enough,
             " or more. Or call resize(", memory,
             ", retrain=True) and train on, or bhe.compress(model, ", memory,
             ", data)");
    });
    return absl::OkStatus();
  }

  bool retrain_ = false;
};

absl::Status TaughtKeys(TableResource& resource, OpKernelContext* context) {
  return WithBudget(resource).Read([&](const TableState& state) {
    std::vector<int64_t> keys = state.policy_as<BudgetPolicy>()->taught_keys;
    std::sort(keys.begin(), keys.end());
    return OutputVector(context, 0, keys);
  });
}

absl::Status GetRows(TableResource& resource, OpKernelContext* context) {
  const auto keys = context->input(1).flat<int64_t>();
  return WithBudget(resource).Read([&](const TableState& state) {
    float* rows;
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 0,
        {CountStoredRows(state, keys.size()), state.options.width()}, &rows));
    GetStoredRows(state, keys.data(), keys.size(), rows);
    return absl::OkStatus();
  });
}

absl::Status SetRows(TableResource& resource, OpKernelContext* context) {
  const auto keys = context->input(1).flat<int64_t>();
  WithBudget(resource).Write([&](TableState& state) {
    const TensorShape shape{CountStoredRows(state, keys.size()),
                            state.options.width()};
    SetStoredRows(
        keys.data(), keys.size(),
        DataOfShape<float>("before", context->input(2), shape),
        DataOfShape<float>("the constraint's result", context->input(3), shape),
        state);
  });
  return absl::OkStatus();
}

BHE_REGISTER_CPU("BheBudgetStats", FunctionKernel<TableResource, BudgetStats>);
BHE_REGISTER_CPU("BheBudgetPack", FunctionKernel<TableResource, PackBudget>);
BHE_REGISTER_CPU("BheBudgetKeys", FunctionKernel<TableResource, BudgetKeys>);
BHE_REGISTER_CPU("BheBudgetUpsert", BudgetUpsertKernel);
BHE_REGISTER_CPU("BheBudgetResize", BudgetResizeKernel);
BHE_REGISTER_CPU("BheBudgetTaughtKeys",
                 FunctionKernel<TableResource, TaughtKeys>);
BHE_REGISTER_CPU("BheBudgetGetRows", FunctionKernel<TableResource, GetRows>);
BHE_REGISTER_CPU("BheBudgetSetRows", FunctionKernel<TableResource, SetRows>);

}  // namespace
}  // namespace bhe
