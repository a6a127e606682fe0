// In a file of version 1, a half-accumulated step is in two places: the table
// has numbered gradients, and the optimizer has their receipts. Such a receipt
// has (a, -a, a * tag, -a * tag) from 4 * (id mod 256) on, with the norm of its
// gradient, and the optimizer has set its negative numbers to zero.
#ifndef BHE_CORE_TRAINING_VERSION_1_RECEIPTS_H_
#define BHE_CORE_TRAINING_VERSION_1_RECEIPTS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "cc/core/training/sparse_gradient.h"

namespace bhe {

struct NumberedGradient {
  uint64_t id;
  std::shared_ptr<const SparseGradient> gradient;
};

// Those of `gradients` that `receipts` stand for.
inline std::vector<ScaledGradient> ResolveVersion1(
    const std::vector<NumberedGradient>& gradients, const float* receipts) {
  std::vector<ScaledGradient> terms;
  for (const auto& [id, gradient] : gradients) {
    const float* const own = receipts + id % 256 * 4;
    const double amount = own[0] != 0 ? own[0] : -own[1];
    const double tagged = own[2] != 0 ? own[2] : -own[3];
    const double tag = 1.25 + (id / 256 * 389 % 1021) / 1021.0;
    if (!(std::abs(tagged / amount - tag) <= 1e-4)) continue;
    const float unscaled =
        gradient->norm < std::numeric_limits<float>::max()
            ? std::max(gradient->norm, 1e-15) / std::sqrt(2 + 2 * tag * tag)
            : 1;
    terms.push_back({gradient, static_cast<float>(amount / unscaled)});
  }
  return terms;
}

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_VERSION_1_RECEIPTS_H_
