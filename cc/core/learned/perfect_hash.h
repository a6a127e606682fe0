// Gives each of a set of hashes a cell of its own, without storing them.
//
// Saved layers depend on every bit of this, in arithmetic modulo 2^64:
//
//   bucket = Scale(hash >> 32, buckets)
//   cell   = Scale(hash * (pilot * kPilotStep + kPilotStart) >> 32, cells)
#ifndef BHE_CORE_LEARNED_PERFECT_HASH_H_
#define BHE_CORE_LEARNED_PERFECT_HASH_H_

#include <cstdint>

#include "cc/core/base/hash.h"
#include "cc/core/learned/pilot_search.h"

namespace bhe {

inline constexpr uint64_t kPilotStep = 0xD6E8FEB86659FD92ull;
inline constexpr uint64_t kPilotStart = 0xA0761D6478BD642Full;

constexpr int64_t CellOf(uint64_t hash, uint16_t pilot, int64_t cells) {
  return Scale(hash * (pilot * kPilotStep + kPilotStart) >> 32, cells);
}

// Sets the PilotsFor(count) pilots. Returns false if some bucket has none, as
// when a hash is repeated; other hashes of the same keys will then do.
bool FindPilots(const uint64_t* hashes, int64_t count, uint16_t* pilots);

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_PERFECT_HASH_H_
