// Spares the check for expiry from visiting keys that cannot have expired.
#ifndef BHE_CORE_BLOCKS_OLDEST_STEPS_H_
#define BHE_CORE_BLOCKS_OLDEST_STEPS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/store/key_range.h"

namespace bhe {

// Cuts a part of the table into runs of a few keys, and knows for each a step
// before which none of them was last updated. Updates and new keys leave that
// true, so it need not hear of them.
class OldestSteps {
 public:
  // The ranges in which a key may have been idle for more than `steps_to_live`
  // at `step`. Each key that stays in them must then be passed to Note.
  std::vector<KeyRange> TakeDue(KeyRange part, int64_t keys, uint32_t step,
                                int64_t steps_to_live) {
    const int64_t size = part.end - part.begin, runs = oldest_.size();
    if (runs == 0 || keys > 4 * kKeysInRun * runs ||
        (runs > 1 && keys < kKeysInRun * runs / 4)) {
      begin_ = part.begin;
      for (shift_ = 0; size >> shift_ > keys / kKeysInRun;) ++shift_;
      oldest_.assign((size >> shift_) + 1, step);
      return {part};
    }
    std::vector<KeyRange> due;
    for (int64_t run = 0; run < runs; ++run) {
      if (step - oldest_[run] <= steps_to_live) continue;
      oldest_[run] = step;
      const int64_t begin = begin_ + (run << shift_);
      if (due.empty() || due.back().end != begin) due.push_back({begin, begin});
      due.back().end = std::min(begin + (int64_t{1} << shift_), part.end);
    }
    return due;
  }

  void Note(int64_t key, uint32_t last_step, uint32_t step) {
    uint32_t& oldest = oldest_[(PositionOf(key) - begin_) >> shift_];
    oldest = step - std::max(step - oldest, step - last_step);
  }

 private:
  // A run starts with this many keys on average, or up to twice as many.
  static constexpr int64_t kKeysInRun = 8;

  int64_t begin_ = 0;
  int shift_ = 0;
  std::vector<uint32_t> oldest_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_OLDEST_STEPS_H_
