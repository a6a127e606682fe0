// Where gradients wait between the backward pass and the optimizer.
//
// The backward pass parks a gradient in a bay and hands back a receipt, which
// TensorFlow takes for the gradient of a small variable, the anchor. Whatever
// then scales, adds up or accumulates receipts is meant for the gradients, and
// Claim reads it back. A receipt is zero but for its bay's four numbers:
//
//   (a, -a, a * tag, -a * tag), with the norm of the gradient
//
// Both signs are there since Keras accumulates receipts by their maximum. The
// tag tells the gradient from others that have used the bay.
#ifndef BHE_CORE_PARKING_H_
#define BHE_CORE_PARKING_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/sparse_gradient.h"

namespace bhe {

// Saved optimizers hold receipts, so their size and meaning are fixed.
inline constexpr int64_t kBays = 256;
inline constexpr int64_t kReceiptSize = 4 * kBays;

struct Parked {
  std::shared_ptr<const SparseGradient> gradient;  // Null in an empty bay.
  uint64_t ticket = 0;  // Counts parkings; the bay is ticket % kBays.
  // Commits that have passed it by.
  uint8_t age = 0;
  // Whether it pushed out a gradient that was still waiting.
  bool displaced = false;
};

struct Parking {
  // Fills `receipt`, of kReceiptSize numbers.
  void Park(SparseGradient gradient, float* receipt);

  // The gradients that `receipts` stand for, oldest first. Throws if one of
  // them is no longer here.
  std::vector<ScaledGradient> Claim(const float* receipts) const;

  // After a commit, drops what it claimed and what has waited too long.
  void Release(const std::vector<ScaledGradient>& claimed);

  // Takes in a snapshot's gradients. The others stay, since restoring weights
  // alone leaves their receipts in the optimizer.
  void Merge(const Parking& saved);

  std::array<Parked, kBays> bays;
  uint64_t next_ticket = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_PARKING_H_
