// What only a table with a budget does.
#include <algorithm>
#include <tuple>
#include <vector>

#include "cc/core/budget_update.h"
#include "cc/core/frozen_size.h"
#include "cc/kernels/table_kernel.h"

namespace bhe {
namespace {

Table& WithBudget(TableResource& resource) {
  if (!resource.table.options().has_budget())
    Refuse("\"", resource.table.name(), "\" has no budget");
  return resource.table;
}

absl::Status OutputScalars(OpKernelContext* context, int index,
                           std::initializer_list<int64_t> values) {
  for (const int64_t value : values) {
    int64_t* output;
    TF_RETURN_IF_ERROR(AllocateOutput(context, index++, {}, &output));
    *output = value;
  }
  return absl::OkStatus();
}

absl::Status OutputShared(OpKernelContext* context, int index,
                          const SharedRows& shared) {
  float* values;
  TF_RETURN_IF_ERROR(
      AllocateOutput(context, index, {shared.rows, shared.width}, &values));
  std::copy_n(shared.values.data(), shared.rows * shared.width, values);
  return absl::OkStatus();
}

absl::Status Stats(TableResource& resource, OpKernelContext* context) {
  return WithBudget(resource).Read([&](const TableState& state) {
    const Budget& budget = *state.budget;
    const int bits = FinestBits(state);
    const int64_t floats =
        budget.wide.rows * budget.wide.width + budget.narrow.rows;
    const int64_t training =
        floats * (1 + state.slot_layout.count()) * 4 + budget.sketch.size() * 2;
    return OutputScalars(
        context, 0,
        {FrozenBytes(state, bits), SharedBytes(budget, bits), bits, training});
  });
}

absl::Status Pack(TableResource& resource, OpKernelContext* context) {
  Table& table = WithBudget(resource);
  table.Write([](TableState& state) { FitBudget(Executor(), state); });
  return table.Read([&](const TableState& state) {
    const Shard& shard = state.shards[0];
    // The key settles ties, so that the layout of the table decides nothing.
    std::vector<std::tuple<uint8_t, float, int64_t, uint32_t>> entries;
    entries.reserve(shard.index.size());
    int64_t num_values = 0;
    shard.index.ForEach([&](const Cell& cell) {
      entries.emplace_back(cell.stored, -shard.counters(cell).freq_acc,
                           cell.key, cell.row);
      num_values += state.options.columns(cell.stored);
    });
    std::sort(entries.begin(), entries.end());

    const std::vector<int64_t> by_level = KeysByLevel(state);
    int64_t *counts, *hashes;
    float* values;
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 0, {state.options.max_stored()}, &counts));
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 1, {shard.index.size()}, &hashes));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {num_values}, &values));
    std::copy(by_level.begin() + 1, by_level.end(), counts);
    for (const auto& [level, coldness, key, row] : entries) {
      *hashes++ = static_cast<int64_t>(state.budget->HashOf(key));
      values = std::copy_n(
          reinterpret_cast<const float*>(shard.pools[level].values(row)),
          state.options.columns(level), values);
    }
    TF_RETURN_IF_ERROR(OutputShared(context, 3, state.budget->wide));
    TF_RETURN_IF_ERROR(OutputShared(context, 4, state.budget->narrow));
    return OutputScalars(context, 5,
                         {static_cast<int64_t>(state.seed), FinestBits(state)});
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

BHE_REGISTER_CPU("BheBudgetStats", FunctionKernel<TableResource, Stats>);
BHE_REGISTER_CPU("BheBudgetPack", FunctionKernel<TableResource, Pack>);
BHE_REGISTER_CPU("BheBudgetGetRows", FunctionKernel<TableResource, GetRows>);
BHE_REGISTER_CPU("BheBudgetSetRows", FunctionKernel<TableResource, SetRows>);

}  // namespace
}  // namespace bhe
