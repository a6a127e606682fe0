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
            const TableState& state)
      : update_(update),
        gradient_(*update.sum.gradient),
        final_gradient_(final_gradient),
        rows_(rows),
        rule_(rule),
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
      state_.policy->NoteUpdated(&rows_[first], &gradient_.counts[first],
                                 last - first, state_.step);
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
    rule_.Apply(final_gradient_.Get(i, buffer), read, values, row.slots(),
                stored);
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
  const TableState& state_;
  const uint64_t noise_salt_;
};

}  // namespace

void PreviewUpdate(const Executor& executor, const TableState& state,
                   const Update& update, float* before, float* after) {
  const SparseGradient& gradient = *update.sum.gradient;
  const int64_t width = state.options.width();
  const FinalGradient final_gradient(update, width);
  const UpdateRule rule(update.settings, state.step + 1);
  const SlotLayout layout = SlotsFor(update.settings);
  const bool keeps_slots = layout.SameRule(state.store.slot_layout());
  const std::vector<Row> rows = state.store.Find(executor, gradient.keys);
  executor.ForRanges(
      gradient.size(), 4 * width + kCostPerFind,
      [&](int64_t begin, int64_t end) {
        float slots[kMaxSlots * kMaxTableWidth], buffer[kMaxTableWidth];
        std::fill(before + begin * width, before + end * width, 0.f);
        for (int64_t i = begin; i < end; ++i) {
          const int64_t stored = rows[i] ? rows[i].columns() : 0;
          const int64_t read = gradient.blocks[i] * state.options.block_dim;
          state.Read(gradient.keys[i], rows[i], std::max(stored, read),
                     before + i * width);
          std::copy_n(before + i * width, width, after + i * width);

          const int64_t kept = keeps_slots ? stored : 0;
          for (int s = 0; kept > 0 && s < layout.count(); ++s)
            std::copy_n(rows[i].slots() + s * kept, kept, slots + s * width);
          layout.Fill(kept, width, slots);
          rule.Apply(final_gradient.Get(i, buffer), read, after + i * width,
                     slots, width);
        }
      });
}

void ApplyUpdate(const Executor& executor, const Update& update,
                 TableState& state) {
  const SparseGradient& gradient = *update.sum.gradient;
  const int64_t count = gradient.size(), width = state.options.width();
  const FinalGradient final_gradient(update, width);
  const SlotLayout layout = SlotsFor(update.settings);
  const std::unique_ptr<SharedUpdate> shared =
      state.policy->PrepareSharedUpdate(count, layout);
  if (shared != nullptr && update.constrained != nullptr)
    Refuse("a table with shared rows takes its constraint after the commit");
  state.SetSlotLayout(layout);
  const std::vector<Row> rows = state.policy->Admit(executor, gradient, state);

  const UpdateRule rule(update.settings, ++state.step);
  state.edits = 0;
  const OwnUpdate own(update, final_gradient, rows, rule, state);
  // Task 0 has the shared rows, and each other task a range of keys.
  const int threads = executor.ThreadsFor(count * (4. * width + kCostPerFind));
  const int64_t size = Executor::RangeSize(count, threads);
  executor.Run(1 + (count + size - 1) / size, threads, [&](int64_t task) {
    if (task > 0) {
      Dispatch(executor.isa(), [&](auto) BHE_INLINE {
        own.Apply((task - 1) * size, std::min(task * size, count));
      });
    } else if (shared != nullptr) {
      shared->Apply(executor.isa(), gradient, final_gradient, rows, rule);
    }
  });
}

}  // namespace bhe
