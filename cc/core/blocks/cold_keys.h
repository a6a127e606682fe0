// Finds a full table's coldest keys exactly, without a pass over all of them.
//
// The keys are cut into ranges. Each range has a bound, and a heap with all of
// its keys that are no warmer than that. A scan of one range refills its heap,
// and the ranges take turns at it before they run empty. An entry is not
// removed when its key changes or goes, so Take checks each.
//
// It only remembers what the table knows, so it may be cleared at any time.
#ifndef BHE_CORE_BLOCKS_COLD_KEYS_H_
#define BHE_CORE_BLOCKS_COLD_KEYS_H_

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "cc/core/base/bit_cast.h"
#include "cc/core/store/row_store.h"

namespace bhe {

// What decides which key is evicted first.
struct Standing {
  float frequency;
  uint32_t last_step;
};

// The key settles ties, so that the layout of the table decides nothing.
struct Warmth {
  bool operator<(const Warmth& other) const {
    return rank != other.rank ? rank < other.rank : key < other.key;
  }
  bool operator>(const Warmth& other) const { return other < *this; }
  float frequency() const { return BitCast<float, uint32_t>(rank >> 32); }

  uint64_t rank;  // The frequency's bits, and then the step.
  int64_t key;
};

class ColdKeys {
 public:
  using StandingOf = std::function<Standing(Row)>;

  // `large_from` is that of the table's options.
  explicit ColdKeys(int64_t large_from) : large_from_(large_from) {}

  bool active() const { return !ranges_.empty(); }
  void Clear() { *this = ColdKeys(large_from_); }
  Warmth WarmthOf(int64_t key, Standing standing) const {
    // Adding 0 turns -0 into 0.
    return {uint64_t{BitCast<uint32_t>(standing.frequency + 0.f)} << 32 |
                (standing.last_step - static_cast<uint32_t>(horizon_)),
            key};
  }

  // While it is active, it must hear of every change. These two do not throw.
  void NoteLeaving(int64_t key, Standing standing);
  void NoteComing(int64_t key, Standing standing);
  // All frequencies pass through `decay`, which keeps or ties their order.
  void Decay(const Executor& executor,
             const std::function<float(float)>& decay);

  // Becomes active, and refills the ranges whose turn it is. Of those that have
  // never been filled, it fills this share. Returns how many passes it began.
  int64_t Prepare(const Executor& executor, const RowStore& store, int64_t step,
                  double share, const StandingOf& standing_of);
  // Up to `count` of the coldest keys, of which one may be listed twice. If
  // there are none, the next call has refilled a range.
  std::vector<Warmth> Take(const Executor& executor, const RowStore& store,
                           int64_t count, const StandingOf& standing_of);

 private:
  struct Range {
    // Whether the range's coldest key may be one that is not in the heap.
    bool exhausted() const {
      return heap.empty() ? !holds_all : !holds_all && bound < heap.front();
    }

    std::vector<Warmth> heap;
    Warmth bound = {0, INT64_MIN};
    int64_t keys = 0;  // At its last scan.
    bool holds_all = false;
    // No key has a frequency between the bound's and this.
    float next_frequency = 0;
  };

  Range& RangeOf(int64_t key) {
    return ranges_[Scale(PositionOf(key), ranges_.size())];
  }
  // Each heap gets at least `fewest` keys, if its range has them.
  void Refill(const Executor& executor, const RowStore& store,
              const std::vector<int64_t>& ranges, int64_t fewest,
              const StandingOf& standing_of);

  // Pops up to `count` of a range's coldest keys, and leaves them behind its
  // heap, the coldest last. It drops the dead entries that it meets.
  struct Offer {
    int64_t heap_size;
    Warmth sure;  // No other key of the range is as cold.
  };
  Offer PopColdest(Range& range, const RowStore& store, int64_t count,
                   const StandingOf& standing_of) const;

  int64_t large_from_;
  std::vector<Range> ranges_;  // Their number is a power of two.
  int64_t refills_ = 0;        // Of those that were made in turn.
  // The entries that are due to be replaced, as keys have left or come.
  double wear_ = 0;
  // Steps are counted from this one in 32 bits, so it must lie ahead.
  int64_t horizon_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_COLD_KEYS_H_
