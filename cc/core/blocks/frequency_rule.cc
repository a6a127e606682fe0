#include "cc/core/blocks/frequency_rule.h"

#include <algorithm>
#include <cmath>
#include <functional>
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

bool FrequencyRule::Decay(Counters& counters) const {
  counters.freq_acc = static_cast<float>(settings_.beta * counters.freq_acc +
                                         (1 - settings_.beta) * counters.speed);
  counters.speed = 0;
  return counters.freq_acc > settings_.min_frequency;
}

void FrequencyRule::SetThresholds(std::vector<float> frequencies) {
  Restore(folds_ + 1, std::move(thresholds_));
  const bool stable = settings_.rule == PolicyRule::kStable;
  const auto total = static_cast<int64_t>(frequencies.size());
  const auto n = static_cast<int>(thresholds_.size());
  const long double p = settings_.p;
  // Ranks fall from block to block, so each search is within the last one's
  // top.
  auto end = frequencies.end();
  for (int k = 1; k <= n; ++k) {
    // Multiplied first, so that a whole rank comes out whole.
    const long double rank =
        (std::pow(p, n + 1 - k) - 1) * total / (std::pow(p, n + 1) - 1);
    const auto place =
        static_cast<int64_t>(stable ? std::ceil(rank) + 1 : std::floor(rank));
    if (place < 1 || place > total) {
      thresholds_[k - 1] = stable ? 0 : INFINITY;
      continue;
    }
    const auto nth = frequencies.begin() + (place - 1);
    std::nth_element(frequencies.begin(), nth, end, std::greater<>());
    thresholds_[k - 1] = stable ? *nth / correction_ : *nth;
    end = nth + 1;
  }
}

int FrequencyRule::Regrade(Row row) const {
  const bool warm = std::exchange(row.warm_start(), false);
  if (settings_.rule == PolicyRule::kDeepRec) {
    if (!warm) row.earned_blocks() = 0;
    return row.size_class();
  }
  const double a = row.counters().freq_acc / correction_;
  const int kept = warm ? row.earned_blocks()
                        : Count([=](double bar) { return a >= bar / 2; });
  const int gained = Count([=](double bar) { return a > bar; });
  row.earned_blocks() =
      std::max(gained, std::min<int>(row.earned_blocks(), kept));
  return std::max<int>(row.earned_blocks(), settings_.min_blocks);
}

}  // namespace bhe
