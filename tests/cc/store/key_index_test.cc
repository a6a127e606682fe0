#include "cc/core/store/key_index.h"

#include <cmath>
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
      map[key] = index.Insert({key, round, Cell::Tag(0)})->row;
    } else if (random() % 2) {
      index.Erase(cell);
      map.erase(key);
    }
    if (round % 9000 == 0) {
      for (auto at = map.begin(); at != map.end();) {
        if (at->second % 50 != 0) index.Erase(index.Find(at->first));
        at = at->second % 50 != 0 ? map.erase(at) : std::next(at);
      }
      index.Shrink(INFINITY);
      CHECK(index.bytes() <= 8 * 16 * std::max<int64_t>(index.size(), 16));
    }
    CHECK(index.size() == static_cast<int64_t>(map.size()));
  }
}

TEST(AnIndexMovesBitByBitOnManyThreadsAndLosesNoKey) {
  const Executor executor = testing::WithThreads(ActiveIsa(), 4);
  KeyIndex index;
  uint32_t first = 0, end = 0;
  const auto check = [&] {
    for (uint32_t key = 0; key < end; key += 7) {
      const Cell* const cell = index.Find(key);
      CHECK(key < first ? cell == nullptr
                        : cell != nullptr && cell->row == key);
    }
    int64_t used = 0;
    for (int part = 0; part < 5; ++part) {
      for (const CellSpan& span : index.Spans(KeyRange::Part(part, 5))) {
        for (const Cell* cell = span.begin; cell != span.end; ++cell)
          used += span.Holds(cell);
      }
    }
    CHECK(used == end - first && used == index.size());
  };
  int moves = 0;
  while (end < 300000) {
    const int64_t before = index.bytes();
    const bool moved = index.Reserve(2500, executor);
    CHECK(index.bytes() - before < 2500 * 16 * 16);
    for (int i = 0; i < 2500; ++i, ++end)
      index.Insert({end, end, Cell::Tag(0)});
    for (int i = 0; i < 500; ++i) index.Erase(index.Find(first++));
    if (moved) check();
    moves += moved;
  }
  while (first < end - 9000) index.Erase(index.Find(first++));
  int shrinks = 0;
  for (; index.bytes() > 2 * 16 * 9010; ++shrinks) {
    CHECK(shrinks < 1000);
    index.Shrink(5000);
    check();
  }
  CHECK(moves > 20 && shrinks > 5);
}

TEST(AnIndexThatIsEmptiedWhileItGrowsShrinks) {
  KeyIndex index;
  int64_t keys = 0;
  while (!index.Reserve(1) || keys < 20000)
    index.Insert({keys++, 0, Cell::Tag(0)});
  while (keys > 10) index.Erase(index.Find(--keys));
  index.Shrink(INFINITY);
  CHECK(index.bytes() < 1000 && index.Find(9) != nullptr);
}

TEST(AnIndexKeepsToItsLimitUntilItWouldBeTooFull) {
  KeyIndex index;
  index.Limit(16 * 100000);
  int64_t keys = 0;
  const auto fill = [&](int64_t end) {
    while (keys < end) {
      index.Reserve(500);
      for (int i = 0; i < 500; ++i) index.Insert({keys++, 0, Cell::Tag(0)});
      index.Shrink(2000);
      CHECK(16 * keys < 0.93 * index.bytes());
    }
  };
  fill(82000);
  CHECK(index.bytes() <= 16 * 100000);
  fill(200000);
  CHECK(index.bytes() < 16 * keys / 0.8);
  while (keys > 60000) index.Erase(index.Find(--keys));
  index.Shrink(INFINITY);
  CHECK(index.bytes() <= 16 * 100000);
  while (keys > 0) CHECK(index.Find(--keys) != nullptr);
}

TEST(AnIndexGrowsWhenOnePartOfItIsFull) {
  KeyIndex index;
  for (int64_t key = 0; key < 400000; ++key) {
    index.Reserve(1);
    Cell* const cell = index.Insert({key, 0, Cell::Tag(0)});
    if (PositionOf(key) > kPositions / 3) index.Erase(cell);
    if (key % 1000 == 0)
      CHECK(index.Spans({0, kPositions / 3})[0].size() * 16 <
            index.bytes() * 0.6 + 100000);
  }
  CHECK(index.bytes() > 16 * 400000);
}

TEST(ASlabReusesAndCompactsRows) {
  Slab slab(1024, 4);  // Large enough to move onto huge pages.
  slab.SetSlots({}, 1);
  std::vector<uint32_t> rows;
  for (int i = 0; i < 10000; ++i) {
    rows.push_back(slab.Allocate());
    slab.values(rows[i])[4095] = static_cast<char>(i);
    *slab.slots(rows[i]) = i;
    slab.counters(rows[i])[11] = static_cast<char>(i);
  }
  for (int i = 0; i < 10000; ++i) {
    if (i % 7 != 0) slab.Free(rows[i]);
  }
  slab.Free(slab.Allocate());
  CHECK(slab.end() == 10000);
  for (int i = 0; i < 10000; i += 7) {
    if (const uint32_t old = rows[i]; old >= slab.live())
      slab.Copy(old, rows[i] = slab.Lower(old));
  }
  CHECK(slab.Trim(100) && slab.end() == 9900 && !slab.Trim(INFINITY));
  CHECK(slab.end() == 1429);
  for (int i = 0; i < 10000; i += 7) {
    CHECK(slab.values(rows[i])[4095] == static_cast<char>(i));
    CHECK(*slab.slots(rows[i]) == i &&
          slab.counters(rows[i])[11] == static_cast<char>(i));
  }
}

}  // namespace
}  // namespace bhe
