#ifndef BHE_CORE_BASE_KEYS_H_
#define BHE_CORE_BASE_KEYS_H_

#include <cstdint>
#include <optional>

namespace bhe {

// A view of a batch; the caller owns the arrays.
struct Keys {
  const int64_t* values = nullptr;
  int64_t count = 0;
  // Key i belongs to feature features[i % feature_period], or to feature 0 if
  // there are none. A dense batch thus needs the features of one example only.
  const int32_t* features = nullptr;
  int64_t feature_period = 0;
  // This key reads no row.
  std::optional<int64_t> mask;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_KEYS_H_
