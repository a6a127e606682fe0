#include "cc/core/learned/perfect_hash.h"

#include <vector>

#include "tests/cc/check.h"

namespace bhe {
namespace {

TEST(EachHashGetsACellOfItsOwn) {
  for (const int64_t count : {0, 1, 2, 31, 5000}) {
    std::vector<uint64_t> hashes(count);
    for (int64_t i = 0; i < count; ++i) hashes[i] = CodeHash(i << 40, 1);
    std::vector<int16_t> pilots(OddPilotsFor(count), 7);
    CHECK(FindPilots(hashes.data(), count, pilots.data()));
    std::vector<int> owners(OddCellsFor(count));
    for (const uint64_t hash : hashes) {
      const int16_t pilot = pilots[hash % pilots.size()];
      CHECK(++owners[CellOf(hash, pilot, Divisor(owners.size()))] == 1);
    }
  }
}

TEST(RepeatedHashesHaveNoPilot) {
  for (const int64_t count : {2, 100}) {
    const std::vector<uint64_t> hashes(count, CodeHash(5, 1));
    std::vector<int16_t> pilots(OddPilotsFor(count));
    CHECK(!FindPilots(hashes.data(), count, pilots.data()));
  }
}

}  // namespace
}  // namespace bhe
