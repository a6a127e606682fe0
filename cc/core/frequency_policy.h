// How many blocks a key has earned. docs/frequency-policy.md gives the rules.
#ifndef BHE_CORE_FREQUENCY_POLICY_H_
#define BHE_CORE_FREQUENCY_POLICY_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/core/key_index.h"
#include "cc/core/row_pool.h"

namespace bhe {

// Snapshots hold these numbers.
enum class PolicyRule : uint8_t { kNone = 0, kStable = 1, kDeepRec = 2 };

// Takes "none", "stable" or "deeprec".
PolicyRule ParsePolicyRule(std::string_view name);
const char* NameOf(PolicyRule rule);

// Without a rule nothing folds, and with these defaults a key's frequency is
// then its count.
struct PolicyOptions {
  PolicyRule rule = PolicyRule::kNone;
  double beta = 0;
  double p = 2;
  int64_t update_every = 1;
  double min_frequency = 0;
  int64_t min_blocks = 0;

  // Throws on an impossible value.
  void Check() const;
};

class FrequencyPolicy {
 public:
  FrequencyPolicy(const PolicyOptions& options, int num_blocks);

  int64_t folds() const { return folds_; }
  // One for each block. They never decrease from block to block.
  const std::vector<double>& thresholds() const { return thresholds_; }
  void Restore(int64_t folds, std::vector<double> thresholds);

  double Frequency(const Counters& counters) const {
    return (options_.beta * counters.freq_acc +
            (1 - options_.beta) * counters.speed) /
           correction_;
  }
  // Afterwards Frequency gives `frequency`, and so does the next fold.
  void SetFrequency(double frequency, Counters& counters) const {
    counters.freq_acc = counters.speed =
        static_cast<float>(frequency * correction_);
  }

  // The blocks that a lookup reads. Only the DeepRec rule reads `counters`.
  int Width(const Cell& cell, const Counters& counters) const {
    const int floor = std::max<int>(cell.granted, options_.min_blocks);
    if (options_.rule != PolicyRule::kDeepRec) return floor;
    const double frequency = Frequency(counters);
    return std::max(floor, Count([=](double bar) { return frequency >= bar; }));
  }

  // After a step that counted the key, and that no fold follows.
  void Promote(Cell& cell, const Counters& counters) const {
    if (options_.rule != PolicyRule::kStable) return;
    const double frequency = Frequency(counters);
    cell.granted = std::max<int>(
        cell.granted, Count([=](double bar) { return frequency > bar; }));
  }

  // A fold is Decay on every key, then SetThresholds with each freq_acc for
  // which Decay said true, then Regrade on every key.
  bool Decay(Counters& counters) const;
  void SetThresholds(std::vector<float> frequencies);
  // Returns how many blocks the key may go on storing.
  int Regrade(Cell& cell, const Counters& counters) const;

 private:
  template <typename Passes>
  int Count(const Passes& passes) const {
    int count = 0;
    for (const double threshold : thresholds_) count += passes(threshold);
    return count;
  }

  PolicyOptions options_;
  int64_t folds_;
  double correction_;  // 1 - beta^max(folds, 1)
  std::vector<double> thresholds_;
};

}  // namespace bhe

#endif  // BHE_CORE_FREQUENCY_POLICY_H_
