// Forgetting keys that have expired, or that are too many.
#ifndef BHE_CORE_BLOCKS_EVICTION_H_
#define BHE_CORE_BLOCKS_EVICTION_H_

#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/table/state.h"

namespace bhe {

struct EvictionOptions {
  static constexpr int64_t kNever = -1;

  bool any() const {
    return steps_to_live != kNever || steps_to_live_l2reg != kNever ||
           max_keys != kNever;
  }

  int64_t max_keys = kNever;
  int64_t steps_to_live = kNever;
  int64_t steps_to_live_l2reg = kNever;
  double l2reg_theta = 0;
};

// Expired keys are looked for at every step whose number this divides.
inline constexpr int64_t kStepsBetweenExpiry = 100;

// Evicts the keys that have expired if `expiry_due`, and then those beyond
// max_keys. The table has a BlockPolicy.
void EvictKeys(const Executor& executor, bool expiry_due, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_EVICTION_H_
