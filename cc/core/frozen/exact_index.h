// Numbers the keys of a frozen table, and tells every other key from them, in
// 8.65 bytes a key. Saved layers depend on every bit of this, modulo 2^64:
//
//   hash   = (key + salt) * salt            a bijection, since the salt is odd
//   rest   = hash mod cells
//   base   = hash - rest
//   pilot  = pilots[Scale(base * base >> 32, buckets)]            it is signed
//   cell   = (Scale(base * pilot >> 32, cells) + rest) mod cells
//   number = min(entries[cell] - base, keys)
//
// A key's entry is its base plus its number. Bases are multiples of `cells`,
// which exceeds `keys`, so any other base gives `keys`. Another key of the same
// base has another rest, and so another cell. An empty cell holds `keys`.
#ifndef BHE_CORE_FROZEN_EXACT_INDEX_H_
#define BHE_CORE_FROZEN_EXACT_INDEX_H_

#include <cstdint>

#include "cc/core/base/hash.h"
#include "cc/core/learned/pilot_search.h"

namespace bhe {

constexpr int64_t BucketOfBase(uint64_t base, int64_t buckets) {
  return Scale(base * base >> 32, buckets);
}

constexpr int64_t CellOfBase(uint64_t base, int64_t rest, int16_t pilot,
                             int64_t cells) {
  const int64_t cell =
      Scale(base * static_cast<uint64_t>(pilot) >> 32, cells) + rest;
  return cell < cells ? cell : cell - cells;
}

// Gives keys[i] the number i. Fills the PilotsFor(count) pilots and the
// CellsFor(count) entries, and returns the salt. Throws if a key is repeated.
uint64_t BuildExactIndex(const int64_t* keys, int64_t count, uint16_t* pilots,
                         uint64_t* entries);

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_EXACT_INDEX_H_
