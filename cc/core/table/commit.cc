#include "cc/core/table/commit.h"

#include <algorithm>
#include <memory>
#include <vector>

namespace bhe {
namespace {

// How many keys lie between asking for a row and updating it.
constexpr int64_t kPrefetchKeys = 8;
// The policy hears of this many rows at a time, while they are in the cache.
constexpr int64_t kKeysPerNote = 64;

// The update of the keys' own rows, in the step that `state` has just counted.
class OwnUpdate {
 public:
  OwnUpdate(const Update& update, const FinalGradient& final_gradient,
            const std::vector<Row>& rows, const UpdateRule& rule,
            SlotCount before, bool shares_rows, const TableState& state)
      : update_(update),
        gradient_(*update.sum.gradient),
        final_gradient_(final_gradient),
        rows_(rows),
        rule_(rule),
        before_(before),
        shares_rows_(shares_rows),
        state_(state),
        noise_salt_(Salt(state.initial->seed(), 1, state.step)) {}

  BHE_INLINE void Apply(int64_t begin, int64_t end) const {
    for (int64_t first = begin; first < end; first += kKeysPerNote) {
      const int64_t last = std::min(first + kKeysPerNote, end);
      for (int64_t i = first; i < last; ++i) {
        if (i + 2 * kPrefetchKeys < end)
          rows_[i + 2 * kPrefetchKeys].PrefetchKey();
        if (i + kPrefetchKeys < end && rows_[i + kPrefetchKeys])
          rows_[i + kPrefetchKeys].PrefetchAll();
        if (rows_[i]) ApplyTo(i, rows_[i]);
      }
      state_.policy->NoteUpdated(gradient_, rows_, first, last, state_.step);
    }
  }

 private:
  BHE_INLINE void ApplyTo(int64_t i, Row row) const {
    const ValueType type = state_.options.value_type;
    const int64_t width = state_.options.width(), stored = row.columns();
    const int64_t read =
        std::min(gradient_.blocks[i] * state_.options.block_dim, stored);
    const bool in_place =
        update_.rows != nullptr ||
        (type == ValueType::kFloat32 && update_.constrained == nullptr);
    float decoded[kMaxTableWidth], buffer[kMaxTableWidth];
    if (!in_place) DecodeValues(type, row.values(), stored, decoded);
    float* const values = !in_place                 ? decoded
                          : update_.rows != nullptr ? update_.rows + i * width
                                                    : row.floats();
    rule_.Apply(final_gradient_.Get(i, buffer), read, values,
                row.slots() + before_.Floats(stored), stored,
                shares_rows_ ? stored : width);
    if (in_place) return;
    for (int64_t c = 0; update_.constrained != nullptr && c < stored; ++c) {
      const float before = update_.constrained[i * width + c];
      const float after =
          update_.constrained[(gradient_.size() + i) * width + c];
      values[c] = values[c] == before ? after : values[c] + (after - before);
    }
    EncodeValues(type, values, stored, row.values(),
                 Hash(row.key(), noise_salt_));
  }

  const Update& update_;
  const SparseGradient& gradient_;
  const FinalGradient& final_gradient_;
  const std::vector<Row>& rows_;
  const UpdateRule& rule_;
  const SlotCount before_;
  // Then the columns that a key does not store belong to other rows.
  const bool shares_rows_;
  const TableState& state_;
  const uint64_t noise_salt_;
};

// The step that `optimizer` is about to take, from 1. `index` is its state's.
int64_t NextStep(const TableState& state, const Caller& caller,
                 const Optimizer& optimizer, int index) {
  if (!optimizer.is_own())
    return caller.iterations / caller.accumulation_steps + 1;
  return index == Optimizers::kNone
             ? 1
             : state.optimizers.states()[index].steps + 1;
}

// Notes that the applied optimizer has been called once more.
void CountCall(const Caller& caller, OptimizerState& applied) {
  applied.iterations = std::max(applied.iterations, caller.iterations + 1);
}

}  // namespace

void PreviewUpdate(const Executor& executor, const TableState& state,
                   const Update& update, float* before, float* after) {
  const SparseGradient& gradient = *update.sum.gradient;
  const int64_t width = state.options.width();
  const FinalGradient final_gradient(update, width);
  const Optimizer optimizer = update.caller.Followed(SlotsFor(update.settings));
  const int index = state.optimizers.Find(optimizer);
  const UpdateRule rule(update.settings,
                        NextStep(state, update.caller, optimizer, index));
  const int first_slot = state.optimizers.FirstSlot(index);
  SlotLayout layout;
  optimizer.slots.AddTo(layout);
  const std::vector<Row> rows = state.store.Find(executor, gradient.keys);
  executor.ForRanges(
      gradient.size(), 4 * width + kCostPerFind,
      [&](int64_t begin, int64_t end) {
        float slots[kMaxRuleSlots * kMaxTableWidth], buffer[kMaxTableWidth];
        std::fill(before + begin * width, before + end * width, 0.f);
        for (int64_t i = begin; i < end; ++i) {
          const int64_t stored =
              rows[i] ? state.policy->ColumnsStored(rows[i]) : 0;
          const int64_t read = gradient.blocks[i] * state.options.block_dim;
          state.Read(gradient.keys[i], rows[i], stored, before + i * width);
          if (stored < read)
            state.policy->ReadUnstored(gradient.keys[i], stored, read,
                                       before + i * width);
          std::copy_n(before + i * width, width, after + i * width);

          const int64_t kept = index == Optimizers::kNone ? 0 : stored;
          for (int s = 0; kept > 0 && s < layout.count(); ++s)
            layout.Copy(state.store.slot_layout().Before(first_slot + s),
                        rows[i].slots(), rows[i].columns(), s, slots, width);
          layout.Fill(kept, width, slots);
          rule.Apply(final_gradient.Get(i, buffer), read, after + i * width,
                     slots, width, width);
        }
      });
}

void ApplyUpdate(const Executor& executor, const Update& update,
                 TableState& state) {
  const SparseGradient& gradient = *update.sum.gradient;
  const int64_t count = gradient.size(), width = state.options.width();
  const FinalGradient final_gradient(update, width);
  const Caller& caller = update.caller;
  const Optimizer optimizer = caller.Followed(SlotsFor(update.settings));
  const int index = state.Claim(optimizer);
  const SlotCount before =
      state.store.slot_layout().Before(state.optimizers.FirstSlot(index));
  const std::unique_ptr<SharedUpdate> shared =
      state.policy->PrepareSharedUpdate(executor, count, before);
  if (shared != nullptr && update.constrained != nullptr)
    Refuse("a table with shared rows takes its constraint after the commit");
  const std::vector<Row> rows = state.policy->Admit(executor, gradient, state);

  std::vector<OptimizerState>& states = state.optimizers.states();
  states[index].steps = NextStep(state, caller, optimizer, index);
  states[index].last_step = ++state.step;
  const int applied =
      caller.token == 0 ? index : state.optimizers.IndexOf(caller.token);
  if (applied != Optimizers::kNone) {
    states[applied].accumulated.clear();
    if (caller.token != 0) CountCall(caller, states[applied]);
  }
  state.version_1_gradients.clear();
  state.edits = 0;

  const UpdateRule rule(update.settings, states[index].steps);
  const OwnUpdate own(update, final_gradient, rows, rule, before,
                      shared != nullptr, state);
  executor.ForRanges(
      count, 4. * width + kCostPerFind, [&](int64_t begin, int64_t end) {
        Dispatch(executor.isa(),
                 [&](auto) BHE_INLINE { own.Apply(begin, end); });
      });
  if (shared != nullptr) shared->Apply(gradient, final_gradient, rows, rule);
}

std::vector<ScaledGradient> Accumulate(const Update& update,
                                       const std::vector<ScaledGradient>& terms,
                                       const float* version_1_receipts,
                                       TableState& state) {
  const Caller& caller = update.caller;
  const int index = state.Claim(caller.Applied(SlotsFor(update.settings)));
  OptimizerState& applied = state.optimizers.states()[index];
  std::vector<ScaledGradient>& held = applied.accumulated;
  const std::vector<ScaledGradient> resumed =
      ResolveVersion1(state.version_1_gradients, version_1_receipts);
  held.insert(held.end(), resumed.begin(), resumed.end());
  state.version_1_gradients.clear();

  std::vector<ScaledGradient> step;
  if (caller.finishes_step()) {
    step = held;
    step.insert(step.end(), terms.begin(), terms.end());
  } else {
    held.insert(held.end(), terms.begin(), terms.end());
    CountCall(caller, applied);
  }
  return step;
}

void Settle(const Update& update, TableState& state) {
  const Optimizer applied = update.caller.Applied(SlotsFor(update.settings));
  if (applied.is_own() ||
      state.optimizers.IndexOf(applied.token) == Optimizers::kNone)
    return;
  const int index = state.Claim(applied);
  int64_t& iterations = state.optimizers.states()[index].iterations;
  iterations = std::max(iterations, applied.iterations);
}

}  // namespace bhe
