// A share of all possible keys, by which work on a table is spread over steps.
// It follows from the keys alone, and not from shards or the index's size.
#ifndef BHE_CORE_STORE_KEY_RANGE_H_
#define BHE_CORE_STORE_KEY_RANGE_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/hash.h"

namespace bhe {

inline constexpr int64_t kPositions = int64_t{1} << 32;

// Keys lie in the index in the order of their positions.
inline int64_t PositionOf(int64_t key) { return Fmix64(key) >> 32; }

// The keys whose position is at least `begin`, and below `end`.
struct KeyRange {
  // One of `count` equal ranges.
  static KeyRange Part(int64_t index, int64_t count) {
    return {kPositions * index / count, kPositions * (index + 1) / count};
  }
  // From `begin` on, this share of all positions or as many as are left.
  static KeyRange From(int64_t begin, double share) {
    const auto size = static_cast<int64_t>(std::min(share, 1.) * kPositions);
    return {begin, std::min(begin + size + 1, kPositions)};
  }

  bool Holds(int64_t key) const {
    return PositionOf(key) >= begin && PositionOf(key) < end;
  }
  double share() const { return static_cast<double>(end - begin) / kPositions; }

  int64_t begin = 0;
  int64_t end = kPositions;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_KEY_RANGE_H_
