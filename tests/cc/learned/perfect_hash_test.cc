#include "cc/core/learned/perfect_hash.h"

#include <vector>

#include "tests/cc/check.h"

namespace bhe {
namespace {

TEST(EachHashGetsACellOfItsOwn) {
  for (const int64_t count : {0, 1, 2, 31, 5000}) {
    std::vector<uint64_t> hashes(count);
    for (int64_t i = 0; i < count; ++i) hashes[i] = Hash(i, Salt(1, 0, 0));
    std::vector<uint16_t> pilots(PilotsFor(count), 7);
    CHECK(FindPilots(hashes.data(), count, pilots.data()));
    std::vector<int> owners(CellsFor(count));
    for (const uint64_t hash : hashes) {
      const uint16_t pilot = pilots[Scale(hash >> 32, pilots.size())];
      CHECK(++owners[CellOf(hash, pilot, owners.size())] == 1);
    }
  }
}

TEST(RepeatedHashesHaveNoPilot) {
  for (const int64_t count : {2, 100}) {
    const std::vector<uint64_t> hashes(count, Fmix64(5));
    std::vector<uint16_t> pilots(PilotsFor(count));
    CHECK(!FindPilots(hashes.data(), count, pilots.data()));
  }
}

}  // namespace
}  // namespace bhe
