// What a table keeps for each optimizer that trains it.
//
// Keras keeps slots and accumulated gradients in the optimizer. Here they lie
// in the table, so the table has to tell whose they are. Within a process an
// optimizer has a token. A file cannot hold tokens, so a loaded state is
// unclaimed until an optimizer comes that has its rule and has been applied as
// often. A row has all states' slots side by side:
//
//   states   Adam, token 1        Adagrad, unclaimed
//   slots    0 and 1: moments     2: accumulator
#ifndef BHE_CORE_TRAINING_OPTIMIZERS_H_
#define BHE_CORE_TRAINING_OPTIMIZERS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "cc/core/store/slot_layout.h"
#include "cc/core/training/sparse_gradient.h"
#include "cc/core/training/update_rule.h"

namespace bhe {

inline constexpr int kMaxOptimizers = 64;
// Besides these, tokens count from 1 in the order in which optimizers come.
inline constexpr int64_t kUnclaimed = 0, kOwnOptimizer = -1;

// An optimizer, as it is when it comes to a table.
struct Optimizer {
  bool is_own() const { return token == kOwnOptimizer; }

  int64_t token = kOwnOptimizer;
  RuleSlots slots = {};
  uint32_t name = 0;       // A hash, which tells two restored twins apart.
  int64_t iterations = 0;  // Its earlier calls, with those that accumulated.
  // An earlier token that is not among these is of an optimizer that is gone.
  std::vector<int64_t> living = {};
};

struct OptimizerState {
  // Files of version 1 do not have the iterations.
  static constexpr int64_t kUnknown = -1;

  RuleSlots slots;
  uint32_t name = 0;
  int64_t iterations = 0;  // The optimizer's, after it last came.
  int64_t steps = 0;       // Those of Adam's bias correction.
  int64_t first_step = 0;  // The table's step when the state was made,
  int64_t last_step = 0;   // and when it was last used.
  // The batches so far, if the optimizer accumulates several for a step.
  std::vector<ScaledGradient> accumulated = {};

  // The rest is not saved.
  int64_t token = kUnclaimed;
  // Whether the table has been loaded since. Only the optimizer's iterations
  // will tell whether it was loaded too, or still wants this state.
  bool superseded = false;
  // Whether it came with weights that were set without their optimizer.
  bool from_weights = false;
};

struct OptimizersChange;

class Optimizers {
 public:
  static constexpr int kNone = -1;

  std::vector<OptimizerState>& states() { return states_; }
  const std::vector<OptimizerState>& states() const { return states_; }
  // Throws if there are too many.
  void Append(OptimizerState state);
  SlotLayout Layout() const;
  int FirstSlot(int index) const;
  bool SameSlots(const Optimizers& other) const;

  // The state that has this token, or kNone.
  int IndexOf(int64_t token) const;
  // The state that `optimizer` carries on from, or kNone if it starts afresh.
  // Throws if that state has been dropped.
  int Find(const Optimizer& optimizer) const;

  // Gives `optimizer` a state under its token, and drops those that no
  // optimizer will come for. Returns nothing if that is already so.
  std::optional<OptimizersChange> Claim(const Optimizer& optimizer,
                                        int64_t step) const;
  // Adds, to states that were just read, those of `live` that its optimizers
  // may still want. The sources are the slots of `live`.
  OptimizersChange WithLive(const Optimizers& live, bool weights_only) const;
  // These states in place of `earlier`, whose slots stay if they mean the same.
  OptimizersChange Replacing(const Optimizers& earlier) const;

 private:
  bool IsSettled(int index, const Optimizer& optimizer) const;
  bool Drops(const OptimizerState& state, const Optimizer& optimizer,
             int found) const;
  void NoteDropped(const OptimizerState& state);

  std::vector<OptimizerState> states_;
  // The latest unclaimed states that were dropped, without their gradients.
  std::vector<OptimizerState> dropped_;
};

struct OptimizersChange {
  // `state` takes the slots of `from`'s state `index`, or fresh ones.
  void Append(OptimizerState state, const Optimizers& from, int index);

  Optimizers optimizers;
  SlotSources sources;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_OPTIMIZERS_H_
