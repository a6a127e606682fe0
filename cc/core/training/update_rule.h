// The optimizers' formulas, on one row at a time.
#ifndef BHE_CORE_TRAINING_UPDATE_RULE_H_
#define BHE_CORE_TRAINING_UPDATE_RULE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "cc/core/base/simd.h"
#include "cc/core/store/slot_layout.h"

namespace bhe {

// Snapshots hold these numbers.
enum class RuleKind : uint8_t {
  kNone = 0,
  kSgd = 1,
  kAdagrad = 2,
  kAdam = 3,
  kAdamW = 4,
  kRmsProp = 5,
  kFtrl = 6,
  // TensorFlow 1's, whose slot sums gradients where that of kSgd sums steps.
  kMomentum = 7,
  // One accumulator for each row, which sums the means of squared gradients.
  kRowwiseAdagrad = 8
};

inline constexpr int kMaxRuleSlots = 3;

// What one optimizer's slots mean.
struct RuleSlots {
  static constexpr uint8_t kMomentum = 1,
                           kSecondOption = 2;  // amsgrad, centered

  int count() const {
    constexpr int kAlways[] = {0, 0, 1, 2, 2, 1, 2, 1, 1};
    return kAlways[static_cast<int>(kind)] + __builtin_popcount(options);
  }
  void AddTo(SlotLayout& layout) const {
    for (int s = 0; s < count(); ++s)
      layout.Add(s == 0 ? first_value : 0, kind == RuleKind::kRowwiseAdagrad);
  }
  bool SameRule(const RuleSlots& other) const {
    return kind == other.kind && options == other.options;
  }

  RuleKind kind = RuleKind::kNone;
  uint8_t options = 0;
  // What the first slot starts at; the others start at 0.
  float first_value = 0;
};

// Takes "sgd", "adagrad", "adam", "adamw", "rmsprop", "ftrl", "momentum" or
// "rowwiseadagrad".
RuleKind ParseRuleKind(std::string_view name);

// The optimizer's attributes, by Keras's names. A rule reads only its own; a
// clip of 0 is none.
struct RuleSettings {
  RuleKind kind = RuleKind::kNone;
  double learning_rate = 0;
  double weight_decay = 0;
  double clipnorm = 0;
  double clipvalue = 0;
  double epsilon = 0;
  double momentum = 0;
  double nesterov = 0;
  double beta_1 = 0;
  double beta_2 = 0;
  double amsgrad = 0;
  double rho = 0;
  double centered = 0;
  double initial_accumulator_value = 0;
  double learning_rate_power = 0;
  double l1_regularization_strength = 0;
  double l2_regularization_strength = 0;
  double l2_shrinkage_regularization_strength = 0;
  double beta = 0;

  // The rest is for the optimizers of TensorFlow 1 and Keras 2.
  // Adagrad and RMSprop add this to the root, and `epsilon` under it.
  double outer_epsilon = 0;
  // Unless 0, Adam's bias correction, in place of the one for the step.
  double correction = 0;
  // Whether momentum has its slot even while it is 0, as a tensor may be.
  double keeps_momentum = 0;

  // Throws if there is no such setting.
  void Set(std::string_view name, double value);
};

// The slots that these settings need.
RuleSlots SlotsFor(const RuleSettings& settings);

class UpdateRule {
 public:
  // `step` counts from 1.
  UpdateRule(const RuleSettings& settings, int64_t step);

  int num_slots() const { return layout_.count(); }

  // The same rule for many rows of one value each, as if they were one row.
  UpdateRule ForRowsOfOneValue() const {
    UpdateRule rule = *this;
    if (layout_.kind == RuleKind::kRowwiseAdagrad)
      rule.layout_.kind = RuleKind::kAdagrad;
    return rule;
  }

  // Updates `count` values `w` by the gradient `g`, in a row of `row_width`
  // whose other values have no gradient. Slot s starts at slots[s * stride].
  BHE_INLINE void Apply(const float* __restrict g, int64_t count,
                        float* __restrict w, float* slots, int64_t stride,
                        int64_t row_width) const {
    const UpdateRule r = *this;  // A copy, which no store below can change.
    const auto each = [count](const auto& body) BHE_INLINE {
      for (int64_t i = 0; i < count; ++i) body(i);
    };
    const auto slot = [=](int s) BHE_INLINE { return slots + s * stride; };
    if (r.weight_decay_ != 0) {
      each([&](int64_t i)
               BHE_INLINE { w[i] -= w[i] * r.weight_decay_ * r.rate_; });
    }
    switch (r.layout_.kind) {
      case RuleKind::kNone:
        break;
      case RuleKind::kSgd:
        if (r.layout_.options == 0) {
          each([&](int64_t i) BHE_INLINE { w[i] -= g[i] * r.rate_; });
          break;
        }
        each([&](int64_t i) BHE_INLINE {
          const float m = slots[i] = slots[i] * r.momentum_ - g[i] * r.rate_;
          w[i] += r.nesterov_ ? m * r.momentum_ - g[i] * r.rate_ : m;
        });
        break;
      case RuleKind::kMomentum:
        each([&](int64_t i) BHE_INLINE {
          const float sum = slots[i] = slots[i] * r.momentum_ + g[i];
          w[i] -= r.rate_ * (r.nesterov_ ? g[i] + sum * r.momentum_ : sum);
        });
        break;
      case RuleKind::kAdagrad:
        each([&](int64_t i) BHE_INLINE {
          slots[i] += g[i] * g[i];
          w[i] -= r.rate_ * g[i] /
                  (std::sqrt(slots[i] + r.epsilon_) + r.outer_epsilon_);
        });
        break;
      case RuleKind::kRowwiseAdagrad: {
        if (count == 0) break;
        *slots += SumOfSquares(g, count) / row_width;
        const float rate = r.rate_ / std::sqrt(*slots + r.epsilon_);
        each([&](int64_t i) BHE_INLINE { w[i] -= rate * g[i]; });
        break;
      }
      case RuleKind::kAdam:
      case RuleKind::kAdamW: {
        float* const m = slot(0);
        float* v = slot(1);
        each([&](int64_t i) BHE_INLINE { m[i] += (g[i] - m[i]) * r.gain_1_; });
        each([&](int64_t i)
                 BHE_INLINE { v[i] += (g[i] * g[i] - v[i]) * r.gain_2_; });
        if (r.layout_.options != 0) {
          float* const peak = slot(2);
          each([&](int64_t i)
                   BHE_INLINE { peak[i] = std::max(peak[i], v[i]); });
          v = peak;
        }
        each([&](int64_t i) BHE_INLINE {
          w[i] -= m[i] * r.alpha_ / (std::sqrt(v[i]) + r.epsilon_);
        });
        break;
      }
      case RuleKind::kRmsProp: {
        const bool centered = r.layout_.options & RuleSlots::kSecondOption;
        const bool has_momentum = r.layout_.options & RuleSlots::kMomentum;
        each([&](int64_t i) BHE_INLINE {
          float variance = slots[i] =
              r.rho_ * slots[i] + r.gain_rho_ * (g[i] * g[i]);
          if (centered) {
            const float mean = slot(1)[i] =
                r.rho_ * slot(1)[i] + r.gain_rho_ * g[i];
            variance -= mean * mean;
          }
          float step = r.rate_ * g[i] /
                       (std::sqrt(variance + r.epsilon_) + r.outer_epsilon_);
          if (has_momentum) {
            step = slot(1 + centered)[i] =
                r.momentum_ * slot(1 + centered)[i] + step;
          }
          w[i] -= step;
        });
        break;
      }
      case RuleKind::kFtrl:
        each([&](int64_t i) BHE_INLINE {
          const auto root = [&](float x) BHE_INLINE {
            return r.power_ == 0.5f ? std::sqrt(x) : std::pow(x, r.power_);
          };
          const float before = root(slots[i]);
          const float after = root(slots[i] += g[i] * g[i]);
          const float linear = slot(1)[i] +=
              g[i] + r.shrinkage_ * w[i] - (after - before) / r.rate_ * w[i];
          w[i] = (std::min(std::max(linear, -r.l1_), r.l1_) - linear) /
                 (after / r.rate_ + r.l2_);
        });
    }
  }

 private:
  // In lanes of a fixed number, so that all instruction sets agree.
  BHE_INLINE static float SumOfSquares(const float* values, int64_t count) {
    constexpr int kLanes = 8;
    float sums[kLanes] = {}, rest = 0;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane)
        sums[lane] += values[i + lane] * values[i + lane];
    }
    for (; i < count; ++i) rest += values[i] * values[i];
    return rest + (((sums[0] + sums[4]) + (sums[2] + sums[6])) +
                   ((sums[1] + sums[5]) + (sums[3] + sums[7])));
  }

  RuleSlots layout_;
  bool nesterov_;
  float rate_, weight_decay_, epsilon_, outer_epsilon_, momentum_;
  float gain_1_, gain_2_, alpha_;
  float rho_, gain_rho_;
  float power_, l1_, l2_, shrinkage_;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_UPDATE_RULE_H_
