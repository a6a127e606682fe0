#include "cc/core/training/pending_gradients.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"

namespace bhe {
namespace {

// A gradient that this many commits did not want, such as one skipped for
// overflow, may be taken to be abandoned.
constexpr int kMaxAge = 16;

// A small one waits longer, since a thread may stall while others commit.
int AgeLimit(const SparseGradient& gradient) {
  return std::clamp<int64_t>((64 << 20) / (gradient.bytes() + 1), kMaxAge, 200);
}

// Too small to show in the norm of a receipt.
constexpr double kTagScale = 0x1p-24;
// Far above the rounding of a sum of a group's receipts.
constexpr double kTolerance = 1e-4;
// A check may have been scaled to less than a float can hold.
constexpr double kUnderflow = 1e-35;

bool Overflows(const SparseGradient& gradient) {
  return !(gradient.norm < std::numeric_limits<float>::max());
}

// What a fresh receipt has at the position. It is never zero, so that the keys
// of a zero gradient are still counted, and always finite, so that a factor can
// be read.
float Amount(const SparseGradient& gradient) {
  return Overflows(gradient) ? 1 : std::max(gradient.norm, 1e-15);
}

int64_t FirstCheck(uint64_t id) { return id % kCheckGroups * 2; }

uint64_t RandomSalt() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

[[noreturn]] void RefuseReceipts(std::string_view table) {
  Refuse("\"", table,
         "\" never held, or no longer holds, the gradient that is being "
         "applied, and is unchanged. Apply a gradient once, within ",
         kMaxAge, " steps, to the same copy of the same table; take at most ",
         kMaxPending,
         " gradients of lookups before applying them; and only scale or add "
         "them. To clip by value, give the optimizer clipvalue. For any other "
         "change, use bhe.read_gradient and bhe.write_gradient");
}

}  // namespace

PendingGradients::PendingGradients() : salt_(RandomSalt()) {}

double PendingGradients::Tag(uint64_t id, int check) const {
  const double size = 1 + (Hash(2 * id + check, salt_) >> 11) * 0x1p-53;
  return (check == 0 ? size : -size) * kTagScale;
}

void PendingGradients::Add(const ScaledGradient& term, float* receipt) {
  const uint64_t id = next_id_;
  pending_.push_back({term.gradient, id, 0});
  ++next_id_;
  if (pending_.front().id + kMaxPending == id) pending_.erase(pending_.begin());

  std::fill_n(receipt, kReceiptSize, 0.f);
  const float amount = Amount(*term.gradient) * term.factor;
  receipt[id % kMaxPending] = amount;
  float* const checks = receipt + kMaxPending + FirstCheck(id);
  checks[0] = static_cast<float>(amount * Tag(id, 0));
  checks[1] = static_cast<float>(amount * Tag(id, 1));
  // Loss scaling and a user's guards have to see what is not finite.
  if (Overflows(*term.gradient))
    checks[1] = std::isnan(term.gradient->norm) ? NAN : -INFINITY;
}

std::vector<ScaledGradient> PendingGradients::Resolve(
    const float* receipts, std::string_view table) const {
  int64_t amounts = 0, not_numbers = 0;
  for (int64_t i = 0; i < kMaxPending; ++i) {
    amounts += receipts[i] != 0;
    not_numbers += std::isnan(receipts[i]);
  }
  if (not_numbers > 0) {
    Refuse("the gradient of \"", table,
           "\" was scaled by a number that is not finite, as by a global norm "
           "that overflowed; the table is unchanged");
  }

  std::vector<ScaledGradient> terms;
  double checks[2 * kCheckGroups] = {}, sizes[2 * kCheckGroups] = {};
  for (const auto& [gradient, id, age] : pending_) {
    const float amount = receipts[id % kMaxPending];
    if (amount == 0) continue;
    terms.push_back({gradient, amount / Amount(*gradient)});
    for (int c = 0; c < 2; ++c) {
      checks[FirstCheck(id) + c] += amount * Tag(id, c);
      sizes[FirstCheck(id) + c] += std::abs(amount) * kTagScale;
    }
  }
  if (static_cast<int64_t>(terms.size()) != amounts) RefuseReceipts(table);
  for (int64_t c = 0; c < 2 * kCheckGroups; ++c) {
    const double given = receipts[kMaxPending + c];
    if (std::isfinite(given) &&
        std::abs(given - checks[c]) > kTolerance * sizes[c] + kUnderflow)
      RefuseReceipts(table);
  }
  return terms;
}

void PendingGradients::Remove(const std::vector<ScaledGradient>& terms) {
  // Both lists are oldest first, so each search starts at the last find.
  auto from = pending_.begin();
  for (const ScaledGradient& term : terms) {
    const auto found = std::find_if(from, pending_.end(), [&](const auto& p) {
      return p.gradient == term.gradient;
    });
    if (found != pending_.end()) (from = found)->gradient = nullptr;
  }
  pending_.erase(std::remove_if(pending_.begin(), pending_.end(),
                                [](const auto& p) { return !p.gradient; }),
                 pending_.end());
}

void PendingGradients::Release(const std::vector<ScaledGradient>& applied) {
  for (Pending& each : pending_) {
    if (++each.age > AgeLimit(*each.gradient)) each.gradient = nullptr;
  }
  Remove(applied);
}

int64_t PendingGradients::bytes() const {
  int64_t sum = 0;
  for (const Pending& each : pending_) sum += each.gradient->bytes();
  return sum;
}

}  // namespace bhe
