// The arithmetic of how many blocks a key has earned, for one key at a time.
// docs/reference/dynamic-table.md gives the rules.
#ifndef BHE_CORE_BLOCKS_FREQUENCY_RULE_H_
#define BHE_CORE_BLOCKS_FREQUENCY_RULE_H_

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/core/blocks/tally.h"
#include "cc/core/store/row.h"

namespace bhe {

// Snapshots hold these numbers. A table with any other policy has kNone.
enum class PolicyRule : uint8_t { kNone = 0, kStable = 1, kDeepRec = 2 };

// Takes "none", "stable" or "deeprec".
PolicyRule ParsePolicyRule(std::string_view name);
const char* NameOf(PolicyRule rule);

struct FrequencySettings {
  PolicyRule rule;
  double beta;
  double p;
  int64_t update_every;
  double min_frequency;
  int64_t min_blocks;

  // Throws on an impossible value.
  void Check() const;
};

class FrequencyRule {
 public:
  FrequencyRule(const FrequencySettings& settings, int num_blocks);

  const FrequencySettings& settings() const { return settings_; }
  int64_t folds() const { return folds_; }
  // One for each block. They never decrease from block to block.
  const std::vector<double>& thresholds() const { return thresholds_; }
  void Restore(int64_t folds, std::vector<double> thresholds);

  double Frequency(const Counters& counters) const {
    return (settings_.beta * counters.freq_acc +
            (1 - settings_.beta) * counters.speed) /
           correction_;
  }
  // Afterwards Frequency gives `frequency`, and so does the next fold.
  void SetFrequency(double frequency, Counters& counters) const {
    counters.freq_acc = counters.speed =
        static_cast<float>(frequency * correction_);
  }

  // Under the DeepRec rule, a key also reads the blocks that its frequency of
  // this moment reaches.
  int BlocksReached(const Counters& counters) const {
    const double frequency = Frequency(counters);
    return Count([=](double bar) { return frequency >= bar; });
  }

  // After a step that counted the key, and that no fold follows.
  void Promote(Row row) const {
    if (settings_.rule != PolicyRule::kStable) return;
    const double frequency = Frequency(row.counters());
    row.earned_blocks() =
        std::max<int>(row.earned_blocks(),
                      Count([=](double bar) { return frequency > bar; }));
  }

  // What the next fold makes of freq_acc.
  float Decayed(const Counters& counters) const {
    return static_cast<float>(settings_.beta * counters.freq_acc +
                              (1 - settings_.beta) * counters.speed);
  }
  float Decayed(float frequency) const { return Decayed({frequency, 0, 0}); }
  // Under the stable rule, whether this fold gives a block to a key with that
  // freq_acc, and whether it lets such a key keep the block.
  bool Gains(float frequency, int block) const {
    return frequency / correction_ > thresholds_[block];
  }
  bool Keeps(float frequency, int block) const {
    return frequency / correction_ >= thresholds_[block] / 2;
  }
  // Whether a key with this freq_acc has a rank.
  bool Ranks(float frequency) const {
    return frequency > settings_.min_frequency;
  }

  // A fold is SetThresholds with what Decayed gives for all keys that then have
  // a rank, and then Fold on every key.
  void SetThresholds(const Tally& frequencies);
  struct Folded {
    void WriteTo(Row row) const {
      row.counters() = counters;
      row.earned_blocks() = earned_blocks;
      row.warm_start() = false;
    }
    Counters counters;
    int earned_blocks;
    int stored_blocks;
    bool forgotten;
  };
  Folded Fold(Row row) const;

 private:
  template <typename Passes>
  int Count(const Passes& passes) const {
    int count = 0;
    for (const double threshold : thresholds_) count += passes(threshold);
    return count;
  }

  FrequencySettings settings_;
  int64_t folds_;
  double correction_;  // 1 - beta^max(folds, 1)
  std::vector<double> thresholds_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_FREQUENCY_RULE_H_
