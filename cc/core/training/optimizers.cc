#include "cc/core/training/optimizers.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

bool IsGone(const OptimizerState& state, const Optimizer& witness) {
  return state.token > 0 && state.token < witness.token &&
         std::count(witness.living.begin(), witness.living.end(),
                    state.token) == 0;
}

// Whether `state` can be where `optimizer` left off.
bool Suits(const OptimizerState& state, const Optimizer& optimizer,
           bool is_known) {
  if (!state.slots.SameRule(optimizer.slots)) return false;
  if (optimizer.is_own()) return state.token == kUnclaimed;
  if (optimizer.iterations == 0) return false;
  if (state.token == optimizer.token)
    return optimizer.iterations >= state.iterations;
  // In a file that was saved during training, the table can be some steps ahead
  // of its optimizer.
  if (state.token == kUnclaimed) {
    const int64_t slack = state.name == optimizer.name ? 2 : 1;
    return slack * optimizer.iterations >= state.iterations;
  }
  // A new object that was given another optimizer's variables.
  return !is_known && state.token != kOwnOptimizer &&
         optimizer.iterations == state.iterations;
}

// The lowest suits best. Steps that give the table no gradient put an optimizer
// ahead of its state. A file usually restores the optimizer too, so its states
// come first. Of equals, the one that has waited longest has its turn.
auto Rank(const OptimizerState& state, const Optimizer& optimizer) {
  if (optimizer.is_own())
    return std::tuple(false, int64_t{0}, false, false, false, -state.last_step);
  const int64_t ahead =
      optimizer.iterations - (state.iterations == OptimizerState::kUnknown
                                  ? state.steps
                                  : state.iterations);
  const bool loaded = state.token == kUnclaimed && !state.superseded;
  return std::tuple(ahead < 0, std::abs(ahead), !loaded || state.from_weights,
                    state.name != optimizer.name, !loaded, state.last_step);
}

}  // namespace

void Optimizers::Append(OptimizerState state) {
  if (states_.size() == kMaxOptimizers) {
    Refuse("a table keeps the slots of at most ", kMaxOptimizers,
           " optimizers, and is unchanged; delete those that you no longer "
           "use");
  }
  states_.push_back(std::move(state));
}

SlotLayout Optimizers::Layout() const {
  SlotLayout layout;
  for (const OptimizerState& state : states_) state.slots.AddTo(layout);
  return layout;
}

int Optimizers::FirstSlot(int index) const {
  int first = 0;
  for (int i = 0; i < index; ++i) first += states_[i].slots.count();
  return first;
}

bool Optimizers::SameSlots(const Optimizers& other) const {
  const auto rules = [](const Optimizers& optimizers) {
    std::vector<std::pair<RuleKind, uint8_t>> with_slots;
    for (const OptimizerState& state : optimizers.states_) {
      if (state.slots.count() > 0)
        with_slots.push_back({state.slots.kind, state.slots.options});
    }
    return with_slots;
  };
  return rules(*this) == rules(other);
}

int Optimizers::IndexOf(int64_t token) const {
  for (size_t i = 0; i < states_.size(); ++i) {
    if (states_[i].token == token) return i;
  }
  return kNone;
}

bool Optimizers::IsSettled(int index, const Optimizer& optimizer) const {
  return index != kNone && !states_[index].superseded &&
         states_[index].slots.SameRule(optimizer.slots);
}

int Optimizers::Find(const Optimizer& optimizer) const {
  const int known = IndexOf(optimizer.token);
  if (IsSettled(known, optimizer)) return known;
  // It has changed its rule, as by turning momentum on.
  if (known != kNone && !states_[known].superseded) return kNone;
  int best = kNone;
  for (size_t i = 0; i < states_.size(); ++i) {
    if (Suits(states_[i], optimizer, known != kNone) &&
        (best == kNone ||
         Rank(states_[i], optimizer) < Rank(states_[best], optimizer)))
      best = i;
  }
  if (optimizer.iterations == 0 ||
      (best != kNone && states_[best].iterations == optimizer.iterations))
    return best;
  const bool is_stranger = best == kNone && known == kNone;
  for (const OptimizerState& state : dropped_) {
    if (state.slots.SameRule(optimizer.slots) && state.slots.count() > 0 &&
        state.iterations == optimizer.iterations &&
        (is_stranger || state.name == optimizer.name)) {
      Refuse("the table was loaded with the slots of an optimizer at ",
             state.iterations,
             " iterations, but dropped them when it was loaded again or "
             "another optimizer trained it first. It is unchanged; load it "
             "again and apply the restored optimizer first, or use a new one "
             "in its place");
    }
  }
  return best;
}

void Optimizers::NoteDropped(const OptimizerState& state) {
  if (dropped_.size() == kMaxOptimizers) dropped_.erase(dropped_.begin());
  dropped_.push_back({state.slots, state.name, state.iterations});
}

bool Optimizers::Drops(const OptimizerState& state, const Optimizer& optimizer,
                       int found) const {
  if (state.token != kUnclaimed)
    return state.token == optimizer.token || IsGone(state, optimizer);
  // An optimizer that only accumulates for the table's own has no rule, and
  // neither of those two decides about the other's state.
  if ((state.slots.kind == RuleKind::kNone) !=
      (optimizer.slots.kind == RuleKind::kNone))
    return false;
  if (optimizer.is_own() || optimizer.iterations == 0) return true;
  if (found == kNone || !states_[found].superseded) return false;
  // The optimizer was not loaded with the table, so what came in is not wanted.
  return state.from_weights || (state.slots.SameRule(optimizer.slots) &&
                                state.name == optimizer.name &&
                                state.first_step == states_[found].first_step);
}

std::optional<OptimizersChange> Optimizers::Claim(const Optimizer& optimizer,
                                                  int64_t step) const {
  if (const int known = IndexOf(optimizer.token);
      IsSettled(known, optimizer) &&
      states_[known].slots.first_value == optimizer.slots.first_value)
    return std::nullopt;
  const int found = Find(optimizer);
  OptimizerState own = found == kNone ? OptimizerState() : states_[found];
  if (found == kNone) own.first_step = own.last_step = step;
  own.slots = optimizer.slots;
  own.name = optimizer.name;
  own.iterations = optimizer.iterations;
  own.token = optimizer.token;
  own.superseded = own.from_weights = false;

  OptimizersChange change;
  change.optimizers.dropped_ = dropped_;
  bool placed = false;
  for (int i = 0; i < static_cast<int>(states_.size()); ++i) {
    const OptimizerState& state = states_[i];
    const bool drops = Drops(state, optimizer, found);
    if (i == found && (drops || state.token == kUnclaimed)) {
      change.Append(own, *this, i);
      placed = true;
    } else if (!drops) {
      change.Append(state, *this, i);
    } else if (state.token == kUnclaimed) {
      change.optimizers.NoteDropped(state);
    }
  }
  if (!placed) change.Append(own, *this, found);
  return change;
}

OptimizersChange Optimizers::WithLive(const Optimizers& live,
                                      bool weights_only) const {
  OptimizersChange change;
  change.optimizers.dropped_ = live.dropped_;
  for (OptimizerState state : states_) {
    state.from_weights = weights_only;
    change.Append(std::move(state), live, kNone);
  }
  for (size_t i = 0; i < live.states_.size(); ++i) {
    OptimizerState state = live.states_[i];
    const bool restored = state.token == kUnclaimed && !state.from_weights;
    const auto is_twin = [&](const OptimizerState& read) {
      return read.slots.SameRule(state.slots) && read.name == state.name &&
             read.iterations == state.iterations;
    };
    if (restored && !weights_only) change.optimizers.NoteDropped(state);
    if (state.token <= 0 && !(restored && weights_only)) continue;
    if (std::any_of(states_.begin(), states_.end(), is_twin)) {
      // It stands in for the live state from now on.
      for (OptimizerState& read : change.optimizers.states_)
        read.from_weights &= !is_twin(read);
      continue;
    }
    state.superseded = true;
    change.Append(std::move(state), live, i);
  }
  return change;
}

OptimizersChange Optimizers::Replacing(const Optimizers& earlier) const {
  const SlotLayout layout = Layout();
  return {*this, SlotSources::Keeping(layout,
                                      SameSlots(earlier) ? layout.count() : 0)};
}

void OptimizersChange::Append(OptimizerState state, const Optimizers& from,
                              int index) {
  const SlotLayout layout = from.Layout();
  for (int s = 0; s < state.slots.count(); ++s) {
    SlotSources::Source& source = sources.slots.emplace_back();
    const int slot = from.FirstSlot(index) + s;
    if (index != Optimizers::kNone) source = {slot, layout.Before(slot)};
  }
  optimizers.Append(std::move(state));
}

}  // namespace bhe
