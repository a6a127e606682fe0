// The hash of learned codes, and the cell of its own that it gives each of a
// set of keys without storing them.
//
// It needs only sums, products and remainders of numbers that are not negative,
// since every runtime has those. Saved layers depend on every bit of this, in
// arithmetic modulo 2^64, where fold(x) is ~x if x is negative and else x:
//
//   x    = fold((key + seed) * kKeyFactor)
//   hash = fold(x * (x % kKeyModulus * 2 + 1))
//   cell = fold(hash * (pilots[hash % buckets] * kPilotStep + kPilotStart))
//          % cells
//
// Every divisor is odd, so that a remainder depends on the high bits too.
// Without the first remainder, keys such as i << 32 would fill all buckets
// evenly, and the last buckets would find no pilot.
#ifndef BHE_CORE_LEARNED_PERFECT_HASH_H_
#define BHE_CORE_LEARNED_PERFECT_HASH_H_

#include <cstdint>

#include "cc/core/base/divisor.h"
#include "cc/core/learned/pilot_search.h"

namespace bhe {

inline constexpr uint64_t kKeyFactor = 0x9E3779B97F4A7C15ull;
inline constexpr uint64_t kKeyModulus = 2147483647;
inline constexpr uint64_t kPilotStep = 0xD6E8FEB86659FD92ull;
inline constexpr uint64_t kPilotStart = 0xA0761D6478BD642Full;

constexpr uint64_t Fold(uint64_t x) { return x ^ -(x >> 63); }

constexpr uint64_t CodeHash(uint64_t key, uint64_t seed) {
  const uint64_t x = Fold((key + seed) * kKeyFactor);
  return Fold(x * (x % kKeyModulus * 2 + 1));
}

constexpr int64_t OddPilotsFor(int64_t keys) { return PilotsFor(keys) | 1; }
constexpr int64_t OddCellsFor(int64_t keys) { return CellsFor(keys) | 1; }

inline int64_t CellOf(uint64_t hash, int16_t pilot, const Divisor& cells) {
  return cells.Remainder(Fold(hash * (pilot * kPilotStep + kPilotStart)));
}

// Sets the OddPilotsFor(count) pilots. Returns false if some bucket has none,
// as when a hash is repeated; other hashes of the same keys will then do.
bool FindPilots(const uint64_t* hashes, int64_t count, int16_t* pilots);

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_PERFECT_HASH_H_
