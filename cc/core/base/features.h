// Named features: their keys, and which files of weights suit them.
#ifndef BHE_CORE_BASE_FEATURES_H_
#define BHE_CORE_BASE_FEATURES_H_

#include <cstdint>
#include <map>
#include <string>

namespace bhe {

inline constexpr int kSpaceBits = 48;
inline constexpr uint64_t kSpaceFactor = 0x9E3779B97F4B;
// The key of every masked ID. It lies in no space.
inline constexpr int64_t kMaskedKey = INT64_MIN;

// A key, folded to 48 signed bits, plus the origin of its space. A key that has
// no more bits stays as it is. The fold is what lets a table tell its spaces
// apart by their keys alone. Saved layers depend on every bit of this.
constexpr int64_t SpaceKey(uint64_t key, uint64_t origin) {
  constexpr uint64_t kHalf = uint64_t{1} << (kSpaceBits - 1);
  const uint64_t raised = key + kHalf;
  const uint64_t mixed = raised + (raised >> kSpaceBits) * kSpaceFactor;
  return static_cast<int64_t>((mixed & (2 * kHalf - 1)) - kHalf + origin);
}

// From each feature's name to that of its space.
using FeatureSpaces = std::map<std::string, std::string>;

// Why weights that were trained with `saved` would give wrong rows to a layer
// with `own`, and the fix; or "". Features may be added, or left out.
std::string FeatureConflict(const FeatureSpaces& saved,
                            const FeatureSpaces& own);

}  // namespace bhe

#endif  // BHE_CORE_BASE_FEATURES_H_
