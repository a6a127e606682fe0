// A pass over all of a shard's keys, on any number of threads.
#ifndef BHE_CORE_TABLE_SCAN_H_
#define BHE_CORE_TABLE_SCAN_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/executor.h"
#include "cc/core/table_state.h"

namespace bhe {

// Calls `visit(cell, counters)` for each key. It must not throw, and may change
// only those two. Returns the keys for which it said true, in the order of the
// index, so that finding them again reads it from end to end.
template <typename Visit>
std::vector<int64_t> SelectKeys(const Executor& executor, const Shard& shard,
                                const Visit& visit) {
  constexpr int64_t kRun = 64;  // Cells, one for each bit of a word.
  Cell* const cells = shard.index.cells();
  const int64_t capacity = shard.index.capacity();
  const int64_t runs = (capacity + kRun - 1) / kRun;
  // The index meets counters in no order, so they are asked for a run ahead.
  const auto used_in = [&](int64_t run) {
    uint64_t used = 0;
    for (int64_t i = 0; i < std::min(kRun, capacity - run * kRun); ++i)
      used |= uint64_t{cells[run * kRun + i].used} << i;
    for (uint64_t left = used; left != 0; left &= left - 1) {
      __builtin_prefetch(
          &shard.counters(cells[run * kRun + __builtin_ctzll(left)]));
    }
    return used;
  };
  std::vector<uint64_t> chosen(runs);
  executor.ForRanges(runs, kRun * kCostPerRow, [&](int64_t begin, int64_t end) {
    uint64_t next = used_in(begin);
    for (int64_t run = begin; run < end; ++run) {
      uint64_t left = next, bits = 0;
      if (run + 1 < end) next = used_in(run + 1);
      for (; left != 0; left &= left - 1) {
        Cell& cell = cells[run * kRun + __builtin_ctzll(left)];
        bits |= visit(cell, shard.counters(cell)) ? left & -left : 0;
      }
      chosen[run] = bits;
    }
  });
  std::vector<int64_t> keys;
  for (int64_t run = 0; run < runs; ++run) {
    for (uint64_t left = chosen[run]; left != 0; left &= left - 1)
      keys.push_back(cells[run * kRun + __builtin_ctzll(left)].key);
  }
  return keys;
}

// Calls `change(cell)`, which may erase it, for each of `keys`.
template <typename Change>
void ChangeKeys(const Shard& shard, const std::vector<int64_t>& keys,
                const Change& change) {
  constexpr size_t kAhead = 8;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + 2 * kAhead < keys.size())
      __builtin_prefetch(shard.index.Home(keys[i + 2 * kAhead]));
    if (i + kAhead < keys.size())
      __builtin_prefetch(&shard.counters(*shard.index.Find(keys[i + kAhead])));
    change(*shard.index.Find(keys[i]));
  }
}

}  // namespace bhe

#endif  // BHE_CORE_TABLE_SCAN_H_
