#include "cc/core/training/update_rule.h"

#include <iterator>
#include <utility>

#include "cc/core/base/errors.h"

namespace bhe {

RuleKind ParseRuleKind(std::string_view name) {
  constexpr std::string_view kNames[] = {"sgd",      "adagrad",       "adam",
                                         "adamw",    "rmsprop",       "ftrl",
                                         "momentum", "rowwiseadagrad"};
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (name == kNames[i]) return static_cast<RuleKind>(i + 1);
  }
  Refuse("the update rule \"", name, "\" is unknown");
}

void RuleSettings::Set(std::string_view name, double value) {
  const std::pair<std::string_view, double*> fields[] = {
      {"learning_rate", &learning_rate},
      {"weight_decay", &weight_decay},
      {"clipnorm", &clipnorm},
      {"clipvalue", &clipvalue},
      {"epsilon", &epsilon},
      {"momentum", &momentum},
      {"nesterov", &nesterov},
      {"beta_1", &beta_1},
      {"beta_2", &beta_2},
      {"amsgrad", &amsgrad},
      {"rho", &rho},
      {"centered", &centered},
      {"initial_accumulator_value", &initial_accumulator_value},
      {"learning_rate_power", &learning_rate_power},
      {"l1_regularization_strength", &l1_regularization_strength},
      {"l2_regularization_strength", &l2_regularization_strength},
      {"l2_shrinkage_regularization_strength",
       &l2_shrinkage_regularization_strength},
      {"beta", &beta},
      {"outer_epsilon", &outer_epsilon},
      {"correction", &correction},
      {"keeps_momentum", &keeps_momentum},
  };
  for (const auto& [field_name, field] : fields) {
    if (field_name == name) return void(*field = value);
  }
  Refuse("the optimizer setting \"", name, "\" is unknown");
}

RuleSlots SlotsFor(const RuleSettings& s) {
  const bool rms = s.kind == RuleKind::kRmsProp;
  const bool adam = s.kind == RuleKind::kAdam || s.kind == RuleKind::kAdamW;
  RuleSlots layout{s.kind};
  if ((rms || s.kind == RuleKind::kSgd) &&
      (s.momentum != 0 || s.keeps_momentum != 0))
    layout.options |= RuleSlots::kMomentum;
  if ((rms && s.centered != 0) || (adam && s.amsgrad != 0))
    layout.options |= RuleSlots::kSecondOption;
  layout.first_value = static_cast<float>(s.initial_accumulator_value);
  return layout;
}

UpdateRule::UpdateRule(const RuleSettings& s, int64_t step)
    : layout_(SlotsFor(s)),
      nesterov_(s.nesterov != 0),
      rate_(s.learning_rate),
      weight_decay_(s.weight_decay),
      epsilon_(s.epsilon),
      outer_epsilon_(s.outer_epsilon),
      momentum_(s.momentum),
      gain_1_(1 - s.beta_1),
      gain_2_(1 - s.beta_2),
      alpha_(s.correction != 0
                 ? s.learning_rate * s.correction
                 : s.learning_rate * std::sqrt(1 - std::pow(s.beta_2, step)) /
                       (1 - std::pow(s.beta_1, step))),
      rho_(s.rho),
      gain_rho_(1 - s.rho),
      power_(-s.learning_rate_power),
      l1_(s.l1_regularization_strength),
      l2_(2 * s.l2_regularization_strength + s.beta / s.learning_rate),
      shrinkage_(2 * s.l2_shrinkage_regularization_strength) {}

}  // namespace bhe
