#include "cc/core/learned/perfect_hash.h"

namespace bhe {

bool FindPilots(const uint64_t* hashes, int64_t count, int16_t* pilots) {
  const Divisor buckets(OddPilotsFor(count)), cells(OddCellsFor(count));
  return SearchPilots(
      hashes, count, OddPilotsFor(count),
      [=](uint64_t hash) { return buckets.Remainder(hash); },
      [=](uint64_t hash, uint16_t pilot) { return CellOf(hash, pilot, cells); },
      reinterpret_cast<uint16_t*>(pilots));
}

}  // namespace bhe
