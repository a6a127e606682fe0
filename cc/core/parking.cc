#include "cc/core/parking.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace bhe {
namespace {

// A gradient that this many commits did not want, such as one skipped for
// overflow, may be taken to be abandoned.
constexpr int kMaxAge = 16;

// A small one waits longer, since a thread may stall while others commit.
bool Abandoned(const Parked& bay) {
  const SparseGradient& gradient = *bay.gradient;
  const int64_t numbers = gradient.offsets.back() + 5 * gradient.size();
  return bay.age >
         std::clamp<int64_t>((16 << 20) / (numbers + 1), kMaxAge, 200);
}

// Neighbouring rounds of the bays differ by far more than kTagTolerance, and no
// tag is 1, which is what clipping a receipt by value would leave.
double Tag(uint64_t ticket) {
  return 1.25 + (ticket / kBays * 389 % 1021) / 1021.0;
}
constexpr double kTagTolerance = 1e-4;

bool Overflows(const Parked& parked) {
  return !(parked.gradient->norm < std::numeric_limits<float>::max());
}

// The `a` of a fresh receipt. It is never zero, so that the keys of a zero
// gradient are still counted, and always finite, so that a factor can be read.
double Amount(const Parked& parked) {
  if (Overflows(parked)) return 1;
  const double tag = Tag(parked.ticket);
  return std::max(parked.gradient->norm, 1e-15) / std::sqrt(2 + 2 * tag * tag);
}

// The `a` of a pair (a, -a), whose negative half may have become zero.
double Signed(const float* pair) { return pair[0] != 0 ? pair[0] : -pair[1]; }

}  // namespace

void Parking::Park(SparseGradient gradient, float* receipt) {
  auto shared = std::make_shared<SparseGradient>(std::move(gradient));
  const uint64_t ticket = next_ticket++;
  Parked& bay = bays[ticket % kBays];
  bay = {std::move(shared), ticket, 0, bay.gradient != nullptr};
  std::fill_n(receipt, kReceiptSize, 0.f);
  float* const own = receipt + ticket % kBays * 4;
  own[0] = static_cast<float>(Amount(bay));
  own[2] = static_cast<float>(Amount(bay) * Tag(ticket));
  own[1] = -own[0];
  // Loss scaling has to see an overflow.
  own[3] = Overflows(bay) ? -INFINITY : -own[2];
}

std::vector<ScaledGradient> Parking::Claim(const float* receipts) const {
  std::vector<ScaledGradient> claimed;
  bool displaced = false;
  for (uint64_t turn = 0; turn < kBays; ++turn) {
    const uint64_t index = (next_ticket + turn) % kBays;
    const Parked& bay = bays[index];
    const double amount = Signed(receipts + 4 * index);
    if (amount == 0) continue;
    if (std::isnan(amount)) {
      Refuse(
          "the table's gradient was scaled by a number that is not finite, as "
          "by a global norm that overflowed; the table is unchanged");
    }
    displaced |= bay.displaced;
    const double tag = Signed(receipts + 4 * index + 2) / amount;
    if (bay.gradient == nullptr ||
        (std::isfinite(tag) &&
         std::abs(tag - Tag(bay.ticket)) > kTagTolerance) ||
        (displaced && claimed.size() + 1 == kBays)) {
      Refuse(
          "the table no longer holds the gradient that is being applied. Apply "
          "a gradient once, to its own variable, "
          "and within ",
          kMaxAge, " steps; take at most ", kBays,
          " gradients of lookups for one step; and only "
          "scale or add them. To clip by value, give the optimizer clipvalue");
    }
    // Dividing by the amount as it was handed out makes an untouched factor 1.
    claimed.push_back(
        {bay.gradient,
         static_cast<float>(amount / static_cast<float>(Amount(bay)))});
  }
  return claimed;
}

void Parking::Release(const std::vector<ScaledGradient>& claimed) {
  for (Parked& bay : bays) {
    if (bay.gradient == nullptr) continue;
    const auto is_here = [&](const ScaledGradient& term) {
      return term.gradient == bay.gradient;
    };
    ++bay.age;
    if (Abandoned(bay) || std::any_of(claimed.begin(), claimed.end(), is_here))
      bay = {};
  }
}

void Parking::Merge(const Parking& saved) {
  for (int64_t index = 0; index < kBays; ++index) {
    if (saved.bays[index].gradient != nullptr) bays[index] = saved.bays[index];
  }
  // Past every waiting gradient, so that the next in turn pushes none out.
  next_ticket = saved.next_ticket;
  for (const Parked& bay : bays) {
    if (bay.gradient != nullptr)
      next_ticket = std::max(next_ticket, bay.ticket + 1);
  }
}

}  // namespace bhe
