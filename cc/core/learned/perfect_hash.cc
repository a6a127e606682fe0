#include "cc/core/learned/perfect_hash.h"

namespace bhe {

bool FindPilots(const uint64_t* hashes, int64_t count, uint16_t* pilots) {
  const int64_t buckets = PilotsFor(count), cells = CellsFor(count);
  return SearchPilots(
      hashes, count, [=](uint64_t hash) { return Scale(hash >> 32, buckets); },
      [=](uint64_t hash, uint16_t pilot) { return CellOf(hash, pilot, cells); },
      pilots);
}

}  // namespace bhe
