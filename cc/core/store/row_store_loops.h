// The templates of RowStore, which are inlined into their callers' loops.
// Include cc/core/store/row_store.h, not this.
#ifndef BHE_CORE_STORE_ROW_STORE_LOOPS_H_
#define BHE_CORE_STORE_ROW_STORE_LOOPS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/store/row_store.h"

namespace bhe {

// A key passes three stages, kAhead turns apart: its cell is asked for, then
// its row, and then it is visited. So memory is busy all the time.
template <typename Missing, typename Visit>
BHE_INLINE inline void RowStore::FindEach(const int64_t* keys, int64_t begin,
                                          int64_t end, const Missing& missing,
                                          const Visit& visit) const {
  constexpr int64_t kAhead = 16;
  constexpr uint64_t kRing = 4 * kAhead;
  // A copy, which the compiler knows that no store can change.
  const Shard* const only = sharded_ ? nullptr : &shards_[0];
  const auto shard_of = [&](int64_t key) BHE_INLINE -> const Shard& {
    return only != nullptr ? *only : shards_[ShardIndex(key)];
  };
  Row ring[kRing];
  for (int64_t i = begin - 2 * kAhead; i < end; ++i) {
    if (const int64_t k = i + 2 * kAhead; k < end)
      ring[k % kRing].cell_ = shard_of(keys[k]).index.PrefetchHome(keys[k]);
    if (const int64_t k = i + kAhead; k >= begin && k < end) {
      const Shard& shard = shard_of(keys[k]);
      const Row row =
          shard.View(shard.index.Find(keys[k], ring[k % kRing].cell_));
      ring[k % kRing] = row;
      row ? row.PrefetchValues() : missing(keys[k]);
    }
    if (i >= begin) visit(i, ring[i % kRing]);
  }
}

template <typename SizeClassOf>
void RowStore::Narrow(const int64_t* keys, int64_t count,
                      const SizeClassOf& size_class_of) {
  constexpr int64_t kAhead = 8;
  const auto find = [&](int64_t key) {
    return ShardOf(key).View(ShardOf(key).index.Find(key));
  };
  for (int64_t i = 0; i < count; ++i) {
    if (const int64_t k = i + 2 * kAhead; k < count)
      ShardOf(keys[k]).index.PrefetchHome(keys[k]);
    if (const Row later = i + kAhead < count ? find(keys[i + kAhead]) : Row())
      later.PrefetchCounters();
    if (const Row row = find(keys[i]))
      NarrowCell(ShardOf(keys[i]), *row.cell_, size_class_of(row));
  }
}

template <typename SizeClassOf>
void RowStore::NarrowAll(const SizeClassOf& size_class_of) {
  ReserveForNarrowing();
  for (Shard& shard : shards_) {
    shard.index.ForEach([&](Cell& cell) {
      NarrowCell(shard, cell, size_class_of(shard.View(&cell)));
    });
  }
}

template <typename Select>
std::vector<int64_t> RowStore::Scan(const Executor& executor,
                                    const Select& select,
                                    ScanRange range) const {
  constexpr int64_t kRun = 64;  // Cells, one for each bit of a word.
  std::vector<int64_t> keys;
  for (const Shard& shard : shards_) {
    const auto border = [&](int64_t index) {
      return static_cast<int64_t>(__int128_t{shard.index.capacity()} * index /
                                  range.count);
    };
    Cell* const cells = shard.index.cells() + border(range.index);
    const int64_t count = border(range.index + 1) - border(range.index);
    const int64_t runs = (count + kRun - 1) / kRun;
    const auto lowest_of = [&](int64_t run, uint64_t bits) {
      return shard.View(cells + run * kRun + __builtin_ctzll(bits));
    };
    // The index meets counters in no order, so they are asked for a run ahead.
    const auto used_in = [&](int64_t run) {
      uint64_t used = 0;
      for (int64_t i = 0; i < std::min(kRun, count - run * kRun); ++i)
        used |= uint64_t{cells[run * kRun + i].used} << i;
      for (uint64_t left = used; left != 0; left &= left - 1)
        lowest_of(run, left).PrefetchCounters();
      return used;
    };
    std::vector<uint64_t> chosen(runs);
    executor.ForRanges(
        runs, kRun * kCostPerRow, [&](int64_t begin, int64_t end) {
          uint64_t next = used_in(begin);
          for (int64_t run = begin; run < end; ++run) {
            uint64_t left = next, bits = 0;
            if (run + 1 < end) next = used_in(run + 1);
            for (; left != 0; left &= left - 1)
              bits |= select(lowest_of(run, left)) ? left & -left : 0;
            chosen[run] = bits;
          }
        });
    for (int64_t run = 0; run < runs; ++run) {
      for (uint64_t left = chosen[run]; left != 0; left &= left - 1)
        keys.push_back(lowest_of(run, left).key());
    }
  }
  return keys;
}

}  // namespace bhe

#endif  // BHE_CORE_STORE_ROW_STORE_LOOPS_H_
