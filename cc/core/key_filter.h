// Where a frozen adaptive layer keeps its keys of one width: a cuckoo filter.
//
// A key is known only by a tag of a few bits, in one of the four slots of one
// of its two buckets. The slot's number is the row of its values. Saved frozen
// layers depend on every bit of this, with g = Hash(hash, salt):
//
//   tag    = max(g mod 2^tag_bits, 1)              0 marks an empty slot
//   first  = Scale(g >> 32, buckets)
//   second = (Scale(tag * kTagFactor mod 2^32, buckets) - first) mod buckets
#ifndef BHE_CORE_KEY_FILTER_H_
#define BHE_CORE_KEY_FILTER_H_

#include <cstdint>
#include <vector>

namespace bhe {

inline constexpr int64_t kSlotsPerBucket = 4;
inline constexpr uint32_t kTagFactor = 0x9E3779B1;

// Maps 32 random bits to [0, count), for a count of at most 2^32.
constexpr int64_t Scale(uint32_t bits, int64_t count) {
  return static_cast<int64_t>(bits * static_cast<uint64_t>(count) >> 32);
}

// They are at most 95% full.
constexpr int64_t BucketsFor(int64_t keys) {
  return keys == 0 ? 0 : keys * 5 / 19 + 1;
}

struct KeyFilter {
  uint16_t salt;
  // For each slot: its tag, and its key's place in `hashes`, or -1.
  std::vector<uint32_t> tags;
  std::vector<int64_t> owners;
};

// Of keys that the filter cannot tell apart, only the first gets a slot.
// `tag_bits` is from 8 to 32.
KeyFilter PlaceKeys(const int64_t* hashes, int64_t count, int tag_bits);

}  // namespace bhe

#endif  // BHE_CORE_KEY_FILTER_H_
