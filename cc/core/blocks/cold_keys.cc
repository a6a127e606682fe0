#include "cc/core/blocks/cold_keys.h"

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

#include "cc/core/table/width_policy.h"

namespace bhe {
namespace {

// A heap starts with 1/kShare of its range's keys, and some more.
constexpr int64_t kShare = 8, kFewest = 16;
// A heap has its turn when it has lost about 1/kWearOfLeaving of its keys. Keys
// that come and go leave dead entries, so they wear it a little too.
constexpr double kWearOfLeaving = 1.5, kWearOfComing = 0.25 - kWearOfLeaving;
constexpr int64_t kMostRanges = 1 << 12;

constexpr std::greater<Warmth> kColdestFirst;
constexpr Warmth kWarmest{UINT64_MAX, INT64_MAX};

}  // namespace

void ColdKeys::NoteLeaving(int64_t key, Standing standing) {
  const Range& range = RangeOf(key);
  if (range.holds_all || !(range.bound < WarmthOf(key, standing)))
    wear_ += kWearOfLeaving;
}

void ColdKeys::NoteComing(int64_t key, Standing standing) {
  Range& range = RangeOf(key);
  const Warmth warmth = WarmthOf(key, standing);
  if (!range.holds_all && range.bound < warmth) {
    if (standing.frequency > range.bound.frequency())
      range.next_frequency = std::min(range.next_frequency, standing.frequency);
    return;
  }
  // Edits with no step between them would make it grow without end.
  if (static_cast<int64_t>(range.heap.size()) > range.keys + 4 * large_from_)
    return Clear();
  try {
    range.heap.push_back(warmth);
  } catch (const std::bad_alloc&) {
    return Clear();
  }
  std::push_heap(range.heap.begin(), range.heap.end(), kColdestFirst);
  wear_ += kWearOfComing;
}

void ColdKeys::Decay(const Executor& executor,
                     const std::function<float(float)>& decay) {
  executor.ForRanges(
      ranges_.size(), large_from_, [&](int64_t begin, int64_t end) {
        float before = 0, after = 0;  // Most are like their neighbours.
        const auto change = [&](Warmth& warmth) {
          if (warmth.frequency() != before)
            after = decay(before = warmth.frequency());
          warmth.rank = uint64_t{BitCast<uint32_t>(after)} << 32 |
                        static_cast<uint32_t>(warmth.rank);
        };
        for (Range* range = &ranges_[begin]; begin < end; ++begin, ++range) {
          std::vector<Warmth>& heap = range->heap;
          std::for_each(heap.begin(), heap.end(), change);
          if (!std::is_heap(heap.begin(), heap.end(), kColdestFirst))
            std::make_heap(heap.begin(), heap.end(), kColdestFirst);
          change(range->bound);
          range->next_frequency = decay(range->next_frequency);
          // Keys outside the heap now tie with the bound, and may come before
          // it.
          if (!(range->next_frequency > range->bound.frequency()))
            range->bound = {range->bound.rank >> 32 << 32, INT64_MIN};
        }
      });
}

void ColdKeys::Refill(const Executor& executor, const RowStore& store,
                      const std::vector<int64_t>& ranges, int64_t fewest,
                      const StandingOf& standing_of) {
  const double cost =
      1. * ranges.size() / ranges_.size() * store.size() * kCostPerFind;
  executor.RunAllocating(
      ranges.size(), executor.ThreadsFor(cost), [&](int64_t i) {
        std::vector<Warmth> all = Join(store.Collect<Warmth>(
            Executor(), KeyRange::Part(ranges[i], ranges_.size()),
            [&](Row row, auto& results) {
              results.push_back(WarmthOf(row.key(), standing_of(row)));
            }));
        const size_t kept =
            std::max<size_t>(all.size() / kShare + kFewest, fewest);
        Range range;
        range.keys = all.size();
        range.holds_all = all.size() <= kept;
        if (!range.holds_all) {
          std::nth_element(all.begin(), all.begin() + kept - 1, all.end());
          range.bound = all[kept - 1];
          range.next_frequency = std::numeric_limits<float>::max();
          for (size_t k = kept; k < all.size(); ++k) {
            if (all[k].frequency() > range.bound.frequency())
              range.next_frequency =
                  std::min(range.next_frequency, all[k].frequency());
          }
        }
        range.heap.assign(all.begin(),
                          all.begin() + std::min(kept, all.size()));
        std::make_heap(range.heap.begin(), range.heap.end(), kColdestFirst);
        ranges_[ranges[i]] = std::move(range);
      });
}

int64_t ColdKeys::Prepare(const Executor& executor, const RowStore& store,
                          int64_t step, double share,
                          const StandingOf& standing_of) {
  if (!active() || step >= horizon_) {
    Clear();
    int64_t count = 1;
    while (count < kMostRanges && count * large_from_ < store.size())
      count *= 2;
    ranges_.resize(count);
    horizon_ = step + (1 << 30);
  }
  const int64_t count = ranges_.size();
  const double heap_size = store.size() / count / kShare + kFewest;
  wear_ = std::clamp(wear_, 0., count * heap_size);
  const auto worn = static_cast<int64_t>(wear_ / heap_size);
  wear_ -= worn * heap_size;
  const auto unfilled = static_cast<int64_t>(
      std::ceil(std::max<int64_t>(count - refills_, 0) * share));
  std::vector<int64_t> due(std::max(worn, unfilled));
  for (int64_t& range : due) range = refills_++ % count;
  Refill(executor, store, due, 0, standing_of);
  return std::count(due.begin(), due.end(), 0);
}

ColdKeys::Offer ColdKeys::PopColdest(Range& range, const RowStore& store,
                                     int64_t count,
                                     const StandingOf& standing_of) const {
  const Warmth bound = range.holds_all ? kWarmest : range.bound;
  const auto begin = range.heap.begin();
  auto end = range.heap.end();
  const auto has_more = [&] { return end != begin && !(bound < *begin); };
  // The live entries gather at the very end, and the dead before them.
  auto live = end;
  while (range.heap.end() - live < count && has_more()) {
    constexpr int64_t kChunk = 64;
    int64_t keys[kChunk], popped = 0;
    const auto first = end;
    for (; popped < kChunk && range.heap.end() - live + popped < count &&
           has_more();
         ++popped) {
      keys[popped] = begin->key;
      std::pop_heap(begin, end--, kColdestFirst);
    }
    store.FindEachCounters(keys, 0, popped, [&](int64_t i, Row row) {
      const Warmth entry = first[-1 - i];
      if (row && WarmthOf(entry.key, standing_of(row)).rank == entry.rank)
        *--live = entry;
    });
  }
  const Offer offer{end - begin, has_more() ? *live : bound};
  range.heap.erase(end, live);
  return offer;
}

std::vector<Warmth> ColdKeys::Take(const Executor& executor,
                                   const RowStore& store, int64_t count,
                                   const StandingOf& standing_of) {
  std::vector<int64_t> exhausted;
  for (size_t r = 0; r < ranges_.size(); ++r) {
    if (ranges_[r].exhausted()) exhausted.push_back(r);
  }
  Refill(executor, store, exhausted, 2 * count / ranges_.size(), standing_of);

  // Each range offers its share and some more.
  const int64_t ranges = ranges_.size();
  const auto offer =
      static_cast<int64_t>(count / ranges + 4 * std::sqrt(count / ranges) + 4);
  const int threads = executor.ThreadsFor(4. * offer * ranges * kCostPerFind);
  std::vector<Offer> offers(ranges);
  std::vector<Warmth> offered;
  offered.reserve(offer * ranges);
  executor.Run(ranges, threads, [&](int64_t r) {
    offers[r] = PopColdest(ranges_[r], store, offer, standing_of);
  });
  Warmth last = kWarmest;
  for (const Offer& each : offers) last = std::min(last, each.sure);
  const auto list = [&] {
    offered.clear();
    for (int64_t r = 0; r < ranges; ++r) {
      const std::vector<Warmth>& heap = ranges_[r].heap;
      offered.insert(offered.end(),
                     std::lower_bound(heap.begin() + offers[r].heap_size,
                                      heap.end(), last, kColdestFirst),
                     heap.end());
    }
  };
  list();
  if (static_cast<int64_t>(offered.size()) > count) {
    std::nth_element(offered.begin(), offered.begin() + count - 1,
                     offered.end());
    last = offered[count - 1];
    list();
  }
  for (int64_t r = 0; r < ranges; ++r) {
    std::vector<Warmth>& heap = ranges_[r].heap;
    auto end = heap.begin() + offers[r].heap_size;
    while (end != heap.end() && last < *end)
      std::push_heap(heap.begin(), ++end, kColdestFirst);
    heap.erase(end, heap.end());
  }
  return offered;
}

}  // namespace bhe
