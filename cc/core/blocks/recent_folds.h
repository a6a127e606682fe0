// Brings a row through any number of recent folds at once, to exactly what they
// would have made of it one at a time.
//
// Only its first missed fold sees new counts. The others just decay it, which
// keeps the order of frequencies. So whether it then gains, keeps or loses a
// block depends on how its frequency compares with three bars, which are the
// same for all rows that have missed as many folds.
#ifndef BHE_CORE_BLOCKS_RECENT_FOLDS_H_
#define BHE_CORE_BLOCKS_RECENT_FOLDS_H_

#include <cstdint>
#include <vector>

#include "cc/core/blocks/frequency_rule.h"

namespace bhe {

class RecentFolds {
 public:
  // `rule` has the thresholds of a new fold. No row has missed more than
  // `most_missed` folds, with this one. If memory runs out, nothing changes.
  void Add(const FrequencyRule& rule, int most_missed);

  // `missed` is at least 1.
  FrequencyRule::Folded Fold(Row row, int missed) const;
  // The same, but without the counters and `forgotten`, which cost more.
  FrequencyRule::Folded FoldBlocks(Row row, int missed) const;
  // The row's freq_acc after those folds.
  float Frequency(Row row, int missed) const;

 private:
  // The least frequencies with which a key ends up having a block: whether or
  // not it had it, if it had it, and without having lost it on the way.
  struct Bars {
    float gains, keeps, never_loses;
  };
  struct Entry {
    FrequencyRule rule;
    // For each block, over all later folds, in the frequencies after this one.
    std::vector<Bars> bars;
  };
  static constexpr int kRemembered = 256;

  // The latest comes first.
  std::vector<Entry> folds_;
  // For each number of decays, the bits of some frequencies before and after
  // those. Rare keys have few different ones. Lookups on any thread fill it.
  mutable std::vector<uint64_t> decayed_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_RECENT_FOLDS_H_
