#ifndef BHE_CORE_BASE_DIVISOR_H_
#define BHE_CORE_BASE_DIVISOR_H_

#include <cstdint>

#include "cc/core/base/host_device.h"

namespace bhe {

// Exact unsigned division by a fixed number. A multiplication stands in for
// the 64-bit divide, which on many processors costs more than a whole lookup.
class Divisor {
 public:
  explicit Divisor(uint64_t value = 1)
      : value_(value), reciprocal_(~uint64_t{0} / value) {}

  BHE_HOST_DEVICE uint64_t Quotient(uint64_t x) const {
    // The estimate is the quotient, or one less.
    const auto estimate =
        static_cast<uint64_t>((__uint128_t{x} * reciprocal_) >> 64);
    return estimate + (x - estimate * value_ >= value_);
  }
  BHE_HOST_DEVICE uint64_t Remainder(uint64_t x) const {
    return x - Quotient(x) * value_;
  }

 private:
  uint64_t value_;
  uint64_t reciprocal_;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_DIVISOR_H_
