#include "cc/core/store/key_index.h"

#include <map>
#include <random>

#include "cc/core/store/slab.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

TEST(TheIndexEqualsAMap) {
  std::mt19937_64 random(3);
  KeyIndex index;
  std::map<int64_t, uint32_t> map;
  for (uint32_t round = 1; round <= 200000; ++round) {
    // The range of keys breathes, so that the index grows and shrinks.
    const int64_t key = static_cast<int64_t>(random() % (1 + round % 9000)) - 5;
    Cell* const cell = index.Find(key);
    CHECK(cell != nullptr ? map.at(key) == cell->row : map.count(key) == 0);
    if (cell == nullptr) {
      index.Reserve(1);
      map[key] = index.Insert({key, round, 0, 0, false, true})->row;
    } else if (random() % 2) {
      index.Erase(cell);
      map.erase(key);
    }
    if (round % 9000 == 0) {
      for (auto at = map.begin(); at != map.end();) {
        if (at->second % 50 != 0) index.Erase(index.Find(at->first));
        at = at->second % 50 != 0 ? map.erase(at) : std::next(at);
      }
      index.Shrink();
      CHECK(index.bytes() <= 8 * 16 * std::max<int64_t>(index.size(), 16));
    }
    CHECK(index.size() == static_cast<int64_t>(map.size()));
  }
}

TEST(AnIndexGrowsOnManyThreads) {
  const Executor executor = testing::WithThreads(ActiveIsa(), 4);
  KeyIndex index;
  for (uint32_t key = 0; key < 400000; ++key) {
    const bool moved = index.Reserve(1, executor);
    index.Insert({key, key, 0, 0, false, true});
    for (uint32_t old = 0; moved && old <= key; ++old)
      CHECK(index.Find(old) != nullptr && index.Find(old)->row == old);
  }
  int64_t used = 0;
  index.ForEach([&](const Cell&) { ++used; });
  CHECK(used == 400000);
}

TEST(ASlabReusesAndCompactsRows) {
  Slab slab(1024, 4);  // Large enough to move onto huge pages.
  slab.SetSlots({}, 1);
  std::vector<uint32_t> rows;
  for (int i = 0; i < 10000; ++i) {
    rows.push_back(slab.Allocate());
    slab.values(rows[i])[4095] = static_cast<char>(i);
    *slab.slots(rows[i]) = slab.counters(rows[i]).speed = i;
  }
  for (int i = 0; i < 10000; ++i) {
    if (i % 7 != 0) slab.Free(rows[i]);
  }
  slab.Free(slab.Allocate());
  CHECK(slab.end() == 10000);
  for (int i = 0; i < 10000; i += 7) rows[i] = slab.Lower(rows[i]);
  slab.Trim();
  CHECK(slab.end() == 1429);
  for (int i = 0; i < 10000; i += 7) {
    CHECK(slab.values(rows[i])[4095] == static_cast<char>(i));
    CHECK(*slab.slots(rows[i]) == i && slab.counters(rows[i]).speed == i);
  }
}

}  // namespace
}  // namespace bhe
