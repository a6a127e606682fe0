#include "cc/core/frozen/exact_index.h"

#include <algorithm>
#include <vector>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// Even a table of a few keys seldom needs a second.
constexpr int kSalts = 64;

struct Split {
  uint64_t base;
  int64_t rest;
};

}  // namespace

uint64_t BuildExactIndex(const int64_t* keys, int64_t count, uint16_t* pilots,
                         uint64_t* entries) {
  const int64_t buckets = PilotsFor(count), cells = CellsFor(count);
  const auto bucket_of = [=](Split key) {
    return BucketOfBase(key.base, buckets);
  };
  const auto cell_of = [=](Split key, uint16_t pilot) {
    return CellOfBase(key.base, key.rest, static_cast<int16_t>(pilot), cells);
  };
  std::vector<Split> splits(count);
  for (int attempt = 0; attempt < kSalts; ++attempt) {
    const uint64_t salt = Salt(attempt, 0, 0) | 1;
    bool wraps = false;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t hash = (keys[i] + salt) * salt, rest = hash % cells;
      splits[i] = {hash - rest, static_cast<int64_t>(rest)};
      // The first base and the last lie less than `cells` apart, modulo 2^64.
      wraps |= hash + cells < static_cast<uint64_t>(2 * cells);
    }
    if (wraps || !SearchPilots(splits.data(), count, PilotsFor(count),
                               bucket_of, cell_of, pilots)) {
      continue;
    }
    std::fill_n(entries, cells, count);
    for (int64_t i = 0; i < count; ++i) {
      const Split key = splits[i];
      entries[cell_of(key, pilots[bucket_of(key)])] = key.base + i;
    }
    return salt;
  }
  Refuse("the table has a key twice; its file is damaged");
}

}  // namespace bhe
