#include "cc/core/blocks/frequency_rule.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cc/core/base/errors.h"

namespace bhe {

PolicyRule ParsePolicyRule(std::string_view name) {
  for (const PolicyRule rule :
       {PolicyRule::kNone, PolicyRule::kStable, PolicyRule::kDeepRec}) {
    if (name == NameOf(rule)) return rule;
  }
  Refuse("rule = \"", name, "\" is unknown; use \"stable\" or \"deeprec\"");
}

const char* NameOf(PolicyRule rule) {
  return rule == PolicyRule::kNone     ? "none"
         : rule == PolicyRule::kStable ? "stable"
                                       : "deeprec";
}

void FrequencySettings::Check() const {
  if (!(beta >= 0 && beta < 1))
    Refuse("beta = ", beta, " is impossible; use 0 <= beta < 1");
  if (!(p > 1 && p <= 1e9))
    Refuse("p = ", p, " is impossible; use 1 < p <= 1e9");
  if (update_every < 1)
    Refuse("update_every = ", update_every, " is impossible; use 1 or more");
  if (!(min_frequency >= 0))
    Refuse("min_frequency = ", min_frequency, " is impossible; use 0 or more");
  if (min_blocks < 0)
    Refuse("min_blocks = ", min_blocks, " is impossible; use 0 or more");
}

FrequencyRule::FrequencyRule(const FrequencySettings& settings, int num_blocks)
    : settings_(settings) {
  Restore(0, std::vector<double>(num_blocks, INFINITY));
}

void FrequencyRule::Restore(int64_t folds, std::vector<double> thresholds) {
  folds_ = folds;
  correction_ = 1 - std::pow(settings_.beta, std::max<int64_t>(folds, 1));
  thresholds_ = std::move(thresholds);
}

void FrequencyRule::SetThresholds(const Tally& frequencies) {
  std::vector<double> thresholds = thresholds_;
  const bool stable = settings_.rule == PolicyRule::kStable;
  const int64_t total = frequencies.size();
  const auto n = static_cast<int>(thresholds_.size());
  const long double p = settings_.p;
  for (int k = 1; k <= n; ++k) {
    // Multiplied first, so that a whole rank comes out whole.
    const long double rank =
        (std::pow(p, n + 1 - k) - 1) * total / (std::pow(p, n + 1) - 1);
    const auto place =
        static_cast<int64_t>(stable ? std::ceil(rank) + 1 : std::floor(rank));
    thresholds[k - 1] = place >= 1 && place <= total
                            ? frequencies.Largest(place)
                        : stable ? 0
                                 : INFINITY;
  }
  Restore(folds_ + 1, std::move(thresholds));
  for (double& threshold : thresholds_) threshold /= stable ? correction_ : 1;
}

FrequencyRule::Folded FrequencyRule::Fold(Row row) const {
  const float frequency = Decayed(row.counters());
  const bool warm = row.warm_start();
  int earned = warm ? row.earned_blocks() : 0, stored = row.size_class();
  if (settings_.rule == PolicyRule::kStable) {
    int kept = 0, gained = 0;
    for (size_t k = 0; k < thresholds_.size(); ++k) {
      kept += Keeps(frequency, k);
      gained += Gains(frequency, k);
    }
    if (!warm) earned = std::min<int>(row.earned_blocks(), kept);
    earned = std::max(gained, earned);
    stored = std::min<int>(stored, std::max<int>(earned, settings_.min_blocks));
  }
  return {{frequency, 0, row.counters().last_step},
          earned,
          stored,
          stored == 0 && !Ranks(frequency)};
}

}  // namespace bhe
