// Where a frozen adaptive layer keeps its keys of one width: a cuckoo filter.
//
// A key is known only by a tag of a few bits, in one of the four cells of one
// of its two buckets. The cell's number is the row of its values. Saved frozen
// layers depend on every bit of this, with g = Hash(hash, salt):
//
//   tag    = max(g mod 2^tag_bits, 1)              0 stands for an empty cell
//   first  = Scale(g >> 32, buckets)
//   second = (Scale(tag * kTagFactor mod 2^32, buckets) - first) mod buckets
#ifndef BHE_CORE_BUDGET_KEY_FILTER_H_
#define BHE_CORE_BUDGET_KEY_FILTER_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/base/hash.h"

namespace bhe {

inline constexpr int64_t kCellsPerBucket = 4;
inline constexpr uint32_t kTagFactor = 0x9E3779B1;

// They are at most 95% full.
constexpr int64_t BucketsFor(int64_t keys) {
  return keys == 0 ? 0 : keys * 5 / 19 + 1;
}

constexpr uint32_t TagOf(uint64_t bits, int tag_bits) {
  return std::max<uint32_t>(bits & ~(~uint64_t{0} << tag_bits), 1);
}
constexpr int64_t OtherBucket(int64_t bucket, uint32_t tag, int64_t buckets) {
  const int64_t difference = Scale(tag * kTagFactor, buckets) - bucket;
  return difference < 0 ? difference + buckets : difference;
}

struct KeyFilter {
  uint16_t salt;
  // For each cell: its tag, and its key's place in `hashes`, or -1.
  std::vector<uint32_t> tags;
  std::vector<int64_t> owners;
};

// Of keys that the filter cannot tell apart, only the first gets a cell.
// `tag_bits` is from 8 to 32.
KeyFilter PlaceKeys(const int64_t* hashes, int64_t count, int tag_bits);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_KEY_FILTER_H_
