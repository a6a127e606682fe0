// What a commit takes: a sparse gradient, and an optimizer's settings.
#ifndef BHE_CORE_TRAINING_UPDATE_H_
#define BHE_CORE_TRAINING_UPDATE_H_

#include <algorithm>
#include <cmath>

#include "cc/core/store/row_store.h"
#include "cc/core/training/caller.h"
#include "cc/core/training/sparse_gradient.h"
#include "cc/core/training/update_rule.h"

namespace bhe {

// The matrices are [gradient->size(), width], in the order of the gradient's
// keys, and may be null. They let the caller run any regularizer or constraint
// on a preview, and still commit in one piece.
struct Update {
  ScaledGradient sum;
  RuleSettings settings;
  const float* extra_gradient = nullptr;  // Added before clipping.
  // A preview's result, and then that under the constraint: two matrices. The
  // change between them is made to the rule's result, which differs from the
  // preview's only if another thread has committed since.
  const float* constrained = nullptr;
  // For a table with no values of its own: the keys' rows, updated in place.
  float* rows = nullptr;
  Caller caller = {};
};

// The gradient as the rule takes it: scaled, regularized and clipped.
class FinalGradient {
 public:
  FinalGradient(const Update& update, int64_t width)
      : gradient_(*update.sum.gradient),
        factor_(update.sum.factor),
        extra_(update.extra_gradient),
        width_(width) {
    if (update.settings.clipnorm > 0) {
      scale_ = static_cast<float>(update.settings.clipnorm /
                                  std::max(Norm(), update.settings.clipnorm));
    }
    bound_ = static_cast<float>(update.settings.clipvalue);
  }

  // The gradient of key i, in `buffer` unless it needs no work.
  BHE_INLINE const float* Get(int64_t i, float* __restrict buffer) const {
    const float* const from = gradient_.values.get() + gradient_.offsets[i];
    if (factor_ == 1 && extra_ == nullptr && scale_ == 1 && !(bound_ > 0))
      return from;
    const int64_t count = gradient_.offsets[i + 1] - gradient_.offsets[i];
    for (int64_t c = 0; c < count; ++c) buffer[c] = Value(i, c);
    return buffer;
  }
  BHE_INLINE float Value(int64_t i, int64_t column) const {
    const float value =
        (gradient_.values[gradient_.offsets[i] + column] * factor_ +
         (extra_ ? extra_[i * width_ + column] : 0)) *
        scale_;
    return bound_ > 0 ? std::min(std::max(value, -bound_), bound_) : value;
  }

 private:
  double Norm() const {
    if (extra_ == nullptr) return std::abs(factor_) * gradient_.norm;
    double squares = 0;
    float buffer[kMaxTableWidth];
    for (int64_t i = 0; i < gradient_.size(); ++i) {
      const float* const values = Get(i, buffer);
      for (int64_t c = 0; c < gradient_.offsets[i + 1] - gradient_.offsets[i];
           ++c) {
        squares += double{values[c]} * values[c];
      }
    }
    return std::sqrt(squares);
  }

  const SparseGradient& gradient_;
  const float factor_;
  const float* const extra_;
  const int64_t width_;
  float scale_ = 1;
  float bound_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_UPDATE_H_
