// Where gradients wait between the backward pass and the optimizer.
//
// The backward pass adds a gradient here and hands back a receipt, which
// TensorFlow takes for the gradient of a small variable, the anchor. Whatever
// then scales or adds up receipts is meant for the gradients, and Resolve reads
// it back. Gradients get ascending IDs, and wait at position `id mod
// kMaxPending`. A receipt is zero but for three numbers:
//
//   at the position             the gradient's norm
//   at its group's two checks   the norm times two tiny tags, of either sign
//
// The tags are drawn for this gradient, in this copy of this table. So the
// checks add up only for its own receipts, and only if they were changed
// linearly.
#ifndef BHE_CORE_TRAINING_PENDING_GRADIENTS_H_
#define BHE_CORE_TRAINING_PENDING_GRADIENTS_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "cc/core/training/sparse_gradient.h"

namespace bhe {

// Saved models and optimizers have variables of this size, so it is fixed.
inline constexpr int64_t kReceiptSize = 1024;
inline constexpr int64_t kCheckGroups = 8;
inline constexpr int64_t kMaxPending = kReceiptSize - 2 * kCheckGroups;

class PendingGradients {
 public:
  PendingGradients();

  // Fills `receipt`, of kReceiptSize numbers. The gradient pushes out the one
  // that came kMaxPending before it.
  void Add(const ScaledGradient& gradient, float* receipt);

  // The gradients that `receipts` stand for, oldest first. Throws unless they
  // are a sum of multiples of receipts for gradients that are here.
  std::vector<ScaledGradient> Resolve(const float* receipts,
                                      std::string_view table) const;

  // Drops those of `terms` that are here.
  void Remove(const std::vector<ScaledGradient>& terms);
  // After a commit, drops what it applied and what has waited too long.
  void Release(const std::vector<ScaledGradient>& applied);

  int64_t bytes() const;

 private:
  struct Pending {
    std::shared_ptr<const SparseGradient> gradient;
    uint64_t id;
    int age;  // Commits that have passed it by.
  };

  double Tag(uint64_t id, int check) const;

  std::vector<Pending> pending_;  // Oldest first.
  uint64_t next_id_ = 0;
  const uint64_t salt_;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_PENDING_GRADIENTS_H_
