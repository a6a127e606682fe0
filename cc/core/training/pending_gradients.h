// Where gradients wait between the backward pass and the optimizer.
//
// The backward pass adds a gradient here and hands back a receipt, which
// TensorFlow takes for the gradient of a small variable, the anchor. Whatever
// then scales, adds up or accumulates receipts is meant for the gradients, and
// Resolve reads it back. Gradients get ascending IDs, and wait at position
// `id mod kMaxPending`. A receipt is zero but for that position's four numbers:
//
//   (a, -a, a * tag, -a * tag), with the norm of the gradient
//
// Both signs are there since Keras accumulates receipts by their maximum. The
// tag tells the gradient from others that have had its position.
#ifndef BHE_CORE_TRAINING_PENDING_GRADIENTS_H_
#define BHE_CORE_TRAINING_PENDING_GRADIENTS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/training/sparse_gradient.h"

namespace bhe {

// Saved optimizers hold receipts, so their size and meaning are fixed.
inline constexpr int64_t kMaxPending = 256;
inline constexpr int64_t kReceiptSize = 4 * kMaxPending;

struct PendingGradient {
  std::shared_ptr<const SparseGradient> gradient;  // Null at a free position.
  uint64_t id = 0;
  // Commits that have passed it by.
  uint8_t age = 0;
  // Whether it pushed out a gradient that was still waiting.
  bool displaced = false;
};

struct PendingGradients {
  // Fills `receipt`, of kReceiptSize numbers.
  void Add(SparseGradient gradient, float* receipt);

  // The gradients that `receipts` stand for, oldest first. Throws if one of
  // them is no longer here.
  std::vector<ScaledGradient> Resolve(const float* receipts) const;

  // After a commit, drops what it applied and what has waited too long.
  void Release(const std::vector<ScaledGradient>& applied);

  // Takes in a snapshot's gradients. The others stay, since restoring weights
  // alone leaves their receipts in the optimizer.
  void Merge(const PendingGradients& saved);

  std::array<PendingGradient, kMaxPending> positions;
  uint64_t next_id = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_PENDING_GRADIENTS_H_
