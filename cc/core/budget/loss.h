// How much of a table's vectors an edit loses, and how much it may lose if no
// training follows.
#ifndef BHE_CORE_BUDGET_LOSS_H_
#define BHE_CORE_BUDGET_LOSS_H_

#include <algorithm>
#include <cmath>
#include <string>

namespace bhe {

// Each is the squared error as a share of the variance of the vectors.
struct Loss {
  static constexpr double kMostPlain = 0.06, kMostCapped = 0.16;
  static constexpr int kCap = 1024;

  // 1 at the limit.
  double Severity() const {
    return std::max(plain / kMostPlain, capped / kMostCapped);
  }
  bool TooMuch() const { return Severity() > 1; }
  Loss operator+(const Loss& other) const {
    return {plain + other.plain, capped + other.capped};
  }
  // A clause for a message, if it is too much.
  std::string Describe() const {
    const auto percent = [](double share) {
      return std::to_string(std::lround(100 * std::min(share, 1.))) + "%";
    };
    const bool overall = plain > kMostPlain;
    return std::string(overall ? "the vectors" : "the rarer IDs' vectors") +
           " would lose " +
           percent(std::ceil(100 * (overall ? plain : capped)) / 100) +
           " of their variance, where " +
           percent(overall ? kMostPlain : kMostCapped) +
           " is the most without training";
  }

  // Each key weighs as its count.
  double plain = 0;
  // No key weighs more than 1/kCap of all occurrences. Padding, or a feature
  // with a few values, can otherwise have nearly all of the variance, and hide
  // the loss of the keys that the model needs.
  double capped = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_LOSS_H_
