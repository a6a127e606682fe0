// Forgetting keys that have expired, or that are too many.
#ifndef BHE_CORE_BLOCKS_EVICTION_H_
#define BHE_CORE_BLOCKS_EVICTION_H_

#include <cstdint>

namespace bhe {

struct EvictionOptions {
  static constexpr int64_t kNever = -1;

  bool expires() const {
    return steps_to_live != kNever || steps_to_live_l2reg != kNever;
  }
  bool any() const { return expires() || max_keys != kNever; }

  int64_t max_keys = kNever;
  int64_t steps_to_live = kNever;
  int64_t steps_to_live_l2reg = kNever;
  double l2reg_theta = 0;
};

// Each key is checked for expiry once in so many steps. A table of at least
// kExpiryInParts keys checks an equal part of them at every step.
inline constexpr int64_t kStepsBetweenExpiry = 100;
inline constexpr int64_t kExpiryInParts = 1 << 16;

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_EVICTION_H_
