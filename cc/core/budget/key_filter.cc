#include "cc/core/budget/key_filter.h"

#include <algorithm>
#include <utility>

#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"

namespace bhe {
namespace {

// How many keys one insertion may push to their other bucket.
constexpr int kMaxMoves = 10000;
// The narrow shared rows use the lowest ones.
constexpr uint16_t kFirstSalt = 256;

bool TryToPlace(const int64_t* hashes, int64_t count, int tag_bits,
                KeyFilter& filter) {
  const int64_t buckets = BucketsFor(count);
  filter.tags.assign(buckets * kCellsPerBucket, 0);
  filter.owners.assign(buckets * kCellsPerBucket, -1);
  const auto other = [&](int64_t bucket, uint32_t tag) {
    return OtherBucket(bucket, tag, buckets);
  };
  const auto find = [&](int64_t bucket, uint32_t tag) -> int64_t {
    for (const int64_t each : {bucket, other(bucket, tag)}) {
      for (int64_t k = 0; k < kCellsPerBucket; ++k) {
        if (filter.tags[each * kCellsPerBucket + k] == tag) return each;
      }
    }
    return -1;
  };
  const auto settle = [&](int64_t bucket, uint32_t tag, int64_t owner) {
    for (int64_t k = 0; k < kCellsPerBucket; ++k) {
      const int64_t cell = bucket * kCellsPerBucket + k;
      if (filter.tags[cell] != 0) continue;
      filter.tags[cell] = tag;
      filter.owners[cell] = owner;
      return true;
    }
    return false;
  };

  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = Hash(hashes[i], filter.salt);
    uint32_t tag = TagOf(bits, tag_bits);
    int64_t bucket = Scale(bits >> 32, buckets), owner = i;
    if (find(bucket, tag) >= 0 || settle(bucket, tag, owner)) continue;
    for (int moves = 0; !settle(bucket = other(bucket, tag), tag, owner);) {
      if (++moves > kMaxMoves) return false;
      const int64_t cell =
          bucket * kCellsPerBucket + Hash(moves, bits) % kCellsPerBucket;
      std::swap(tag, filter.tags[cell]);
      std::swap(owner, filter.owners[cell]);
    }
  }
  return true;
}

}  // namespace

KeyFilter PlaceKeys(const int64_t* hashes, int64_t count, int tag_bits) {
  if (tag_bits < 8 || tag_bits > 32)
    Refuse("tag_bits = ", tag_bits, " is impossible; use 8 to 32");
  // Only a small filter is likely to need a second try.
  KeyFilter filter;
  for (filter.salt = kFirstSalt;; ++filter.salt) {
    if (TryToPlace(hashes, count, tag_bits, filter)) return filter;
  }
}

}  // namespace bhe
