// The optimizer that is being applied to a table.
#ifndef BHE_CORE_TRAINING_CALLER_H_
#define BHE_CORE_TRAINING_CALLER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/training/optimizers.h"

namespace bhe {

// With no token, the table goes by its own optimizer.
struct Caller {
  // Returns whether `name` is one of its settings. "living" may repeat.
  bool Set(std::string_view name, double value) {
    int64_t* const field = name == "token"                ? &token
                           : name == "name"               ? &name_hash
                           : name == "iterations"         ? &iterations
                           : name == "accumulation_steps" ? &accumulation_steps
                           : name == "follows_own"        ? &follows_own
                           : name == "living" ? &living.emplace_back()
                                              : nullptr;
    if (field == nullptr) return false;
    const int lowest = field == &accumulation_steps;
    if (!(value >= lowest && value <= 0x1p53))
      Refuse("the optimizer has ", name, " = ", value, "; use a number from ",
             lowest, " to 2^53");
    *field = static_cast<int64_t>(value);
    return true;
  }

  bool finishes_step() const {
    return (iterations + 1) % accumulation_steps == 0;
  }
  // The optimizer whose rule, which has these slots, the table follows.
  Optimizer Followed(const RuleSlots& slots) const {
    return token == 0 || follows_own ? Optimizer{kOwnOptimizer, slots}
                                     : Applied(slots);
  }
  // The optimizer that is applied, and so the one that accumulates.
  Optimizer Applied(const RuleSlots& slots) const {
    if (token == 0) return Followed(slots);
    return {token, follows_own ? RuleSlots() : slots,
            static_cast<uint32_t>(name_hash), iterations, living};
  }

  int64_t token = 0;
  int64_t name_hash = 0;
  int64_t iterations = 0;
  int64_t accumulation_steps = 1;
  int64_t follows_own = 0;
  std::vector<int64_t> living;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_CALLER_H_
