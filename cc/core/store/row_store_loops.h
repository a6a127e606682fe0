// The templates of RowStore, which are inlined into their callers' loops.
// Include cc/core/store/row_store.h, not this.
#ifndef BHE_CORE_STORE_ROW_STORE_LOOPS_H_
#define BHE_CORE_STORE_ROW_STORE_LOOPS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/store/row_store.h"

namespace bhe {

template <typename Visit>
BHE_INLINE inline void RowStore::FindRun(const int64_t* keys, int64_t count,
                                         const Visit& visit) const {
  // How many keys lie between asking for a cell and reading it.
  constexpr int64_t kAhead = 24;
  Cell* homes[kMostInRun + kAhead];
  const auto find = [&](const auto& shard_of) BHE_INLINE {
    int64_t i = 0;
    for (; i < std::min(count, kAhead); ++i)
      homes[i] = shard_of(keys[i]).index.PrefetchHome(keys[i]);
    for (; i < count; ++i) homes[i] = shard_of(keys[i]).index.Home(keys[i]);
    for (; i < count + kAhead; ++i) homes[i] = homes[0];
    for (i = 0; i < count; ++i) {
      KeyIndex::Prefetch(homes[i + kAhead]);
      visit(i, shard_of(keys[i]).View(KeyIndex::Find(keys[i], homes[i])));
    }
  };
  if (count == 0) return;
  if (sharded_) {
    find([&](int64_t key) BHE_INLINE -> auto& { return ShardOf(key); });
  } else {
    find([&only = shards_[0]](int64_t) BHE_INLINE -> auto& { return only; });
  }
}

template <typename Prefetch, typename Visit>
void RowStore::FindAndPrefetch(const int64_t* keys, int64_t begin, int64_t end,
                               const Prefetch& prefetch,
                               const Visit& visit) const {
  // How many keys lie between asking for a row and visiting it.
  constexpr int64_t kAhead = 32;
  for (Row rows[kMostInRun]; begin < end; begin += kMostInRun) {
    const int64_t count = std::min(kMostInRun, end - begin);
    Find(keys + begin, count, rows);
    for (int64_t i = -kAhead; i < count; ++i) {
      if (i + kAhead < count && rows[i + kAhead]) prefetch(rows[i + kAhead]);
      if (i >= 0) visit(begin + i, rows[i]);
    }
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

template <typename Result, typename Visit>
Parts<Result> RowStore::Collect(const Executor& executor,
                                const std::vector<KeyRange>& ranges,
                                const Visit& visit) const {
  constexpr int64_t kRun = 128, kCellsInTask = 64 * kRun;
  struct Task {
    const Shard* shard;
    CellSpan span;
  };
  std::vector<Task> tasks;
  double share = 0;
  for (const KeyRange range : ranges) {
    share += range.share();
    for (const Shard& shard : shards_) {
      for (CellSpan rest : shard.index.Spans(range)) {
        while (rest.size() > 0) {
          CellSpan span = rest;
          rest.begin = span.end =
              span.begin + std::min(kCellsInTask, rest.size());
          tasks.push_back({&shard, span});
        }
      }
    }
  }
  const double cost = share * size() * kCostPerFind;
  return executor.InParts<Result>(
      tasks.size(), executor.ThreadsFor(cost), [&](int64_t t, auto& results) {
        const Shard& shard = *tasks[t].shard;
        const CellSpan span = tasks[t].span;
        results.reserve(span.size());
        // The index meets counters in no order, so they are asked for a run
        // ahead.
        Cell* runs[2][kRun];
        int64_t ready = 0;
        for (int64_t first = 0, turn = 0; first < span.size() + kRun;
             first += kRun, turn ^= 1) {
          int64_t found = 0;
          for (int64_t i = first; i < std::min(first + kRun, span.size());
               ++i) {
            runs[turn][found] = span.begin + i;
            found += span.Holds(span.begin + i);
          }
          for (int64_t i = 0; i < std::max(found, ready); ++i) {
            if (i < found) shard.View(runs[turn][i]).PrefetchCounters();
            if (i < ready) visit(shard.View(runs[turn ^ 1][i]), results);
          }
          ready = found;
        }
      });
}

}  // namespace bhe

#endif  // BHE_CORE_STORE_ROW_STORE_LOOPS_H_
