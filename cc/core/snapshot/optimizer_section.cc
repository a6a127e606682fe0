#include "cc/core/snapshot/optimizer_section.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace bhe {

void PutOptimizers(const Optimizers& optimizers, ChunkWriter& chunk) {
  chunk.Put<uint8_t>(optimizers.states().size());
  for (const OptimizerState& state : optimizers.states()) {
    chunk.Put(state.slots.kind);
    chunk.Put<uint8_t>(state.slots.options);
    chunk.Put<float>(state.slots.first_value);
    chunk.Put<uint32_t>(state.name);
    for (const int64_t count :
         {state.iterations, state.steps, state.first_step, state.last_step})
      chunk.Put<int64_t>(count);
  }
}

RuleSlots GetRuleSlots(ChunkReader& chunk) {
  const RuleSlots slots{chunk.Get<RuleKind>(), chunk.Get<uint8_t>(),
                        chunk.Get<float>()};
  RequireSound(slots.kind <= RuleKind::kRowwiseAdagrad &&
               slots.count() <= kMaxRuleSlots);
  return slots;
}

Optimizers GetOptimizers(ChunkReader& chunk) {
  const int count = chunk.Get<uint8_t>();
  RequireSound(count <= kMaxOptimizers);
  Optimizers optimizers;
  for (int i = 0; i < count; ++i) {
    const OptimizerState state{GetRuleSlots(chunk),  chunk.Get<uint32_t>(),
                               chunk.Get<int64_t>(), GetCount(chunk),
                               GetCount(chunk),      GetCount(chunk)};
    RequireSound(IsCount(state.iterations) ||
                 state.iterations == OptimizerState::kUnknown);
    optimizers.Append(state);
  }
  return optimizers;
}

Optimizers OptimizersOfVersion1(const RuleSlots& slots, int64_t step) {
  Optimizers optimizers;
  if (slots.kind != RuleKind::kNone || slots.count() > 0)
    optimizers.Append({slots, 0, OptimizerState::kUnknown, step, 0, step});
  return optimizers;
}

std::vector<SavedGradient> GradientsToSave(const TableState& state) {
  std::vector<SavedGradient> all;
  uint8_t index = 0;
  for (const OptimizerState& each : state.optimizers.states()) {
    for (const ScaledGradient& term : each.accumulated)
      all.push_back({index, 0, term});
    ++index;
  }
  for (const auto& [id, gradient] : state.version_1_gradients)
    all.push_back({SavedGradient::kOfVersion1, id, {gradient, 1}});
  return all;
}

void PutGradient(const SavedGradient& saved, ChunkWriter& chunk) {
  const SparseGradient& gradient = *saved.term.gradient;
  chunk.Put<uint64_t>(saved.id);
  chunk.Put<uint8_t>(saved.optimizer);
  chunk.Put<float>(saved.term.factor);
  chunk.Put<double>(gradient.norm);
  chunk.Put<uint64_t>(gradient.size());
  chunk.Put(gradient.keys.data(), gradient.size());
  chunk.Put(gradient.counts.data(), gradient.size());
  chunk.Put(gradient.blocks.data(), gradient.size());
  chunk.Put(gradient.values.get(), gradient.offsets.back());
}

SavedGradient GetGradient(const TableOptions& options, ChunkReader& chunk) {
  const auto gradient = std::make_shared<SparseGradient>();
  SavedGradient saved{
      SavedGradient::kOfVersion1, chunk.Get<uint64_t>(), {gradient, 1}};
  if (chunk.version() == 1) {
    chunk.Get<uint16_t>();  // Its age, and whether it displaced another.
  } else {
    saved.optimizer = chunk.Get<uint8_t>();
    saved.term.factor = chunk.Get<float>();
  }
  gradient->norm = chunk.Get<double>();
  const auto size = chunk.Get<uint64_t>();
  chunk.GetVector(gradient->keys, size);
  chunk.GetVector(gradient->counts, size);
  chunk.GetVector(gradient->blocks, size);

  uint64_t blocks = 0;
  for (uint64_t i = 0; i < size; ++i) {
    RequireSound(gradient->blocks[i] <= options.num_blocks &&
                 IsFrequency(gradient->counts[i]));
    blocks += gradient->blocks[i];
  }
  std::vector<int64_t> keys = gradient->keys;
  std::sort(keys.begin(), keys.end());
  RequireSound(std::adjacent_find(keys.begin(), keys.end()) == keys.end());
  chunk.Expect(blocks, options.block_dim * sizeof(float));
  gradient->AllocateValues(options.block_dim);
  chunk.Get(gradient->values.get(), gradient->offsets.back());
  return saved;
}

void Restore(SavedGradient saved, TableState& state) {
  if (saved.optimizer == SavedGradient::kOfVersion1) {
    state.version_1_gradients.push_back(
        {saved.id, std::move(saved.term.gradient)});
    return;
  }
  std::vector<OptimizerState>& states = state.optimizers.states();
  RequireSound(saved.optimizer < states.size());
  states[saved.optimizer].accumulated.push_back(std::move(saved.term));
}

}  // namespace bhe
