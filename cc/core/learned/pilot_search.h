// The search behind both perfect hashes: that of learned codes, and that of a
// frozen table. Items are dealt into buckets, and each bucket keeps a pilot:
// the first number that sends all its items to free cells.
#ifndef BHE_CORE_LEARNED_PILOT_SEARCH_H_
#define BHE_CORE_LEARNED_PILOT_SEARCH_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/base/errors.h"

namespace bhe {

// A pilot costs 3.2 bits a key, and 97% of the cells are taken. With less of
// either, the last buckets would try pilots for much longer.
constexpr int64_t PilotsFor(int64_t keys) { return keys / 5 + 1; }
constexpr int64_t CellsFor(int64_t keys) { return keys + keys / 32 + 1; }

// Sets the pilots, or returns false if some bucket has none. `cell_of(item,
// pilot)` is at most CellsFor(count).
template <typename Item, typename BucketOf, typename CellOf>
bool SearchPilots(const Item* items, int64_t count, int64_t buckets,
                  const BucketOf& bucket_of, const CellOf& cell_of,
                  uint16_t* pilots) {
  if (CellsFor(count) > INT32_MAX)
    Refuse(count, " keys are too many for a perfect hash");
  // Bucket b has the items from starts[b] to starts[b + 1].
  std::vector<int32_t> starts(buckets + 1);
  for (int64_t i = 0; i < count; ++i) ++starts[bucket_of(items[i])];
  const int32_t largest = *std::max_element(starts.begin(), starts.end());
  for (int64_t b = 1; b <= buckets; ++b) starts[b] += starts[b - 1];
  std::vector<Item> dealt(count);
  for (int64_t i = 0; i < count; ++i)
    dealt[--starts[bucket_of(items[i])]] = items[i];
  // No pilot would place so many, and each size is a pass over the buckets.
  if (largest > 64) return false;

  std::vector<uint64_t> taken(CellsFor(count) / 64 + 1);
  const auto is_taken = [&](uint64_t cell) {
    return taken[cell / 64] >> cell % 64 & 1;
  };
  const auto flip = [&](uint64_t cell) {
    taken[cell / 64] ^= uint64_t{1} << cell % 64;
  };
  // Takes a cell for each item, or none.
  const auto take = [&](const Item* bucket, int64_t size, uint16_t pilot) {
    // Most pilots fail, and a test of all items at once is easy to predict.
    uint64_t clash = 0;
    for (int64_t i = 0; i < size; ++i)
      clash |= is_taken(cell_of(bucket[i], pilot));
    if (clash) return false;
    for (int64_t i = 0; i < size; ++i) {
      const int64_t cell = cell_of(bucket[i], pilot);
      if (is_taken(cell)) {
        while (--i >= 0) flip(cell_of(bucket[i], pilot));
        return false;
      }
      flip(cell);
    }
    return true;
  };

  // The largest buckets go first, while most cells are free.
  std::fill_n(pilots, buckets, 0);
  for (int32_t size = largest; size > 0; --size) {
    for (int64_t b = 0; b < buckets; ++b) {
      if (starts[b + 1] - starts[b] != size) continue;
      while (!take(&dealt[starts[b]], size, pilots[b])) {
        if (++pilots[b] == 0) return false;
      }
    }
  }
  return true;
}

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_PILOT_SEARCH_H_
