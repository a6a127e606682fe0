#include "cc/core/table/state.h"

#include <algorithm>
#include <utility>

namespace bhe {

TableState::TableState(const TableOptions& unchecked, uint64_t seed,
                       const float* rows)
    : options(unchecked.Check()),
      initial(std::make_unique<InitialValues>(options, seed, rows)),
      policy(options.policy->Make(options, *initial)),
      store(options.value_type, policy->SizeClasses(), options.num_shards,
            policy->needs_only_counts()) {}

void TableState::Read(int64_t key, Row row, int64_t columns, float* to) const {
  const int64_t stored = row ? std::min(row.columns(), columns) : 0;
  if (stored > 0) DecodeValues(options.value_type, row.values(), stored, to);
  if (stored < columns) policy->ReadUnstored(key, stored, columns, to);
}

int64_t TableState::AccumulatedBytes() const {
  int64_t bytes = 0;
  for (const OptimizerState& each : optimizers.states()) {
    for (const ScaledGradient& term : each.accumulated)
      bytes += term.gradient->bytes();
  }
  for (const auto& [id, gradient] : version_1_gradients)
    bytes += gradient->bytes();
  return bytes;
}

void TableState::Erase(const int64_t* keys, int64_t count) {
  store.Erase(keys, count, [&](Row row) { NoteErasing(row); });
}

void TableState::NoteErasing(Row row) {
  policy->NoteErasing(row);
  journal.NoteRemoval(step, row.key());
}

void TableState::SetOptimizers(OptimizersChange change) {
  const bool moves = !change.sources.KeepAll(store.slot_layout().count());
  policy->SetSlotLayout(change.optimizers.Layout(), change.sources, store);
  optimizers = std::move(change.optimizers);
  if (!moves) return;
  ++scans;
  journal.Forget(step);
}

int TableState::Claim(const Optimizer& optimizer) {
  if (auto change = optimizers.Claim(optimizer, step))
    SetOptimizers(std::move(*change));
  return optimizers.IndexOf(optimizer.token);
}

void TableState::KeepOptimizersOf(const TableState& live, bool weights_only) {
  OptimizersChange change = optimizers.WithLive(live.optimizers, weights_only);
  const SlotSources from_live = change.sources;
  const int own = store.slot_layout().count();
  change.sources = SlotSources::Keeping(change.optimizers.Layout(), own);
  SetOptimizers(std::move(change));
  if (store.slot_layout().count() == own) return;
  store.CopySlots(live.store, from_live);
  policy->CopySharedSlots(*live.policy, from_live, store.slot_layout());
}

}  // namespace bhe
