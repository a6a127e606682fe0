#include "cc/core/training/pending_gradients.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// A gradient that this many commits did not want, such as one skipped for
// overflow, may be taken to be abandoned.
constexpr int kMaxAge = 16;

// A small one waits longer, since a thread may stall while others commit.
bool Abandoned(const PendingGradient& pending) {
  const SparseGradient& gradient = *pending.gradient;
  const int64_t numbers = gradient.offsets.back() + 5 * gradient.size();
  return pending.age >
         std::clamp<int64_t>((16 << 20) / (numbers + 1), kMaxAge, 200);
}

// Neighbouring rounds of the positions differ by far more than kTagTolerance,
// and no tag is 1, which is what clipping a receipt by value would leave.
double Tag(uint64_t id) {
  return 1.25 + (id / kMaxPending * 389 % 1021) / 1021.0;
}
constexpr double kTagTolerance = 1e-4;

bool Overflows(const PendingGradient& pending) {
  return !(pending.gradient->norm < std::numeric_limits<float>::max());
}

// The `a` of a fresh receipt. It is never zero, so that the keys of a zero
// gradient are still counted, and always finite, so that a factor can be read.
double Amount(const PendingGradient& pending) {
  if (Overflows(pending)) return 1;
  const double tag = Tag(pending.id);
  return std::max(pending.gradient->norm, 1e-15) / std::sqrt(2 + 2 * tag * tag);
}

// The `a` of a pair (a, -a), whose negative half may have become zero.
double Signed(const float* pair) { return pair[0] != 0 ? pair[0] : -pair[1]; }

}  // namespace

void PendingGradients::Add(SparseGradient gradient, float* receipt) {
  auto shared = std::make_shared<SparseGradient>(std::move(gradient));
  const uint64_t id = next_id++;
  PendingGradient& pending = positions[id % kMaxPending];
  pending = {std::move(shared), id, 0, pending.gradient != nullptr};
  std::fill_n(receipt, kReceiptSize, 0.f);
  float* const own = receipt + id % kMaxPending * 4;
  own[0] = static_cast<float>(Amount(pending));
  own[2] = static_cast<float>(Amount(pending) * Tag(id));
  own[1] = -own[0];
  // Loss scaling has to see an overflow.
  own[3] = Overflows(pending) ? -INFINITY : -own[2];
}

std::vector<ScaledGradient> PendingGradients::Resolve(
    const float* receipts) const {
  std::vector<ScaledGradient> applied;
  bool displaced = false;
  for (uint64_t turn = 0; turn < kMaxPending; ++turn) {
    const uint64_t index = (next_id + turn) % kMaxPending;
    const PendingGradient& pending = positions[index];
    const double amount = Signed(receipts + 4 * index);
    if (amount == 0) continue;
    if (std::isnan(amount)) {
      Refuse(
          "the table's gradient was scaled by a number that is not finite, as "
          "by a global norm that overflowed; the table is unchanged");
    }
    displaced |= pending.displaced;
    const double tag = Signed(receipts + 4 * index + 2) / amount;
    if (pending.gradient == nullptr ||
        (std::isfinite(tag) &&
         std::abs(tag - Tag(pending.id)) > kTagTolerance) ||
        (displaced && applied.size() + 1 == kMaxPending)) {
      Refuse(
          "the table no longer holds the gradient that is being applied. Apply "
          "a gradient once, to its own variable, "
          "and within ",
          kMaxAge, " steps; take at most ", kMaxPending,
          " gradients of lookups for one step; and only "
          "scale or add them. To clip by value, give the optimizer clipvalue");
    }
    // Dividing by the amount as it was handed out makes an untouched factor 1.
    applied.push_back(
        {pending.gradient,
         static_cast<float>(amount / static_cast<float>(Amount(pending)))});
  }
  return applied;
}

void PendingGradients::Release(const std::vector<ScaledGradient>& applied) {
  for (PendingGradient& pending : positions) {
    if (pending.gradient == nullptr) continue;
    const auto is_here = [&](const ScaledGradient& term) {
      return term.gradient == pending.gradient;
    };
    ++pending.age;
    if (Abandoned(pending) ||
        std::any_of(applied.begin(), applied.end(), is_here))
      pending = {};
  }
}

void PendingGradients::Merge(const PendingGradients& saved) {
  for (int64_t index = 0; index < kMaxPending; ++index) {
    if (saved.positions[index].gradient != nullptr)
      positions[index] = saved.positions[index];
  }
  // Past every waiting gradient, so that the next in turn pushes none out.
  next_id = saved.next_id;
  for (const PendingGradient& pending : positions) {
    if (pending.gradient != nullptr)
      next_id = std::max(next_id, pending.id + 1);
  }
}

}  // namespace bhe
