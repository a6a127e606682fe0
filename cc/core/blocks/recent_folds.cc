#include "cc/core/blocks/recent_folds.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cc/core/base/bit_cast.h"
#include "cc/core/base/hash.h"

namespace bhe {
namespace {

// The least frequency that passes, or infinity. All higher ones must pass too.
template <typename Passes>
float Least(const Passes& passes) {
  uint32_t low = 0, high = BitCast<uint32_t, float>(INFINITY);
  while (low < high) {
    const uint32_t middle = (low + high) / 2;
    passes(BitCast<float>(middle)) ? high = middle : low = middle + 1;
  }
  return BitCast<float>(low);
}

}  // namespace

void RecentFolds::Add(const FrequencyRule& rule, int most_missed) {
  const size_t blocks = rule.thresholds().size();
  Entry latest{rule, std::vector<Bars>(blocks, {INFINITY, 0, 0})};
  const size_t kept = std::min<size_t>(folds_.size(), most_missed - 1);
  folds_.reserve(kept + 1);
  decayed_.resize(std::max(decayed_.size(), (kept + 1) * kRemembered));
  folds_.erase(folds_.begin() + kept, folds_.end());

  const auto before = [&](float bar) {
    return Least([&](float value) { return rule.Decayed(value) >= bar; });
  };
  for (size_t k = 0; k < blocks; ++k) {
    float gains = Least([&](float value) { return rule.Gains(value, k); });
    float keeps = Least([&](float value) { return rule.Keeps(value, k); });
    for (Entry& earlier : folds_) {
      gains = before(gains);
      keeps = before(keeps);
      Bars& bars = earlier.bars[k];
      bars = {std::clamp(bars.gains, keeps, gains),
              std::clamp(bars.keeps, keeps, gains),
              std::max(bars.never_loses, keeps)};
    }
  }
  folds_.insert(folds_.begin(), std::move(latest));
}

FrequencyRule::Folded RecentFolds::FoldBlocks(Row row, int missed) const {
  const auto& [rule, bars] = folds_[missed - 1];
  FrequencyRule::Folded folded = rule.Fold(row);
  if (missed == 1) return folded;
  if (rule.settings().rule != PolicyRule::kStable) {
    folded.earned_blocks = 0;
    return folded;
  }
  int gained = 0, kept = 0, never_lost = 0;
  for (const Bars& each : bars) {
    gained += folded.counters.freq_acc >= each.gains;
    kept += folded.counters.freq_acc >= each.keeps;
    never_lost += folded.counters.freq_acc >= each.never_loses;
  }
  folded.earned_blocks = std::max(gained, std::min(folded.earned_blocks, kept));
  folded.stored_blocks =
      std::min<int>(folded.stored_blocks,
                    std::max<int>(never_lost, rule.settings().min_blocks));
  return folded;
}

float RecentFolds::Frequency(Row row, int missed) const {
  const FrequencyRule& rule = folds_[0].rule;
  float frequency = rule.Decayed(row.counters());
  if (missed == 1) return frequency;
  const uint64_t bits = BitCast<uint32_t>(frequency);
  uint64_t* const known =
      &decayed_[(missed - 1) * kRemembered + Fmix64(bits) % kRemembered];
  const uint64_t both = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (both >> 32 == bits) return BitCast<float, uint32_t>(both);
  while (--missed > 0) frequency = rule.Decayed(frequency);
  __atomic_store_n(known, bits << 32 | BitCast<uint32_t>(frequency),
                   __ATOMIC_RELAXED);
  return frequency;
}

FrequencyRule::Folded RecentFolds::Fold(Row row, int missed) const {
  FrequencyRule::Folded folded = FoldBlocks(row, missed);
  if (missed == 1) return folded;
  folded.counters.freq_acc = Frequency(row, missed);
  folded.forgotten = folded.stored_blocks == 0 &&
                     !folds_[0].rule.Ranks(folded.counters.freq_acc);
  return folded;
}

}  // namespace bhe
