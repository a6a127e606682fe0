// The fused lookup: from keys to rows, to fused vectors, to pooled output,
// with nothing of size [keys, blocks, width] in between.
#ifndef BHE_CORE_HASHED_LOOKUP_H_
#define BHE_CORE_HASHED_LOOKUP_H_

#include <cstdint>
#include <string_view>

#include "cc/core/base/executor.h"
#include "cc/core/base/pooling.h"
#include "cc/core/hashed/codes.h"
#include "cc/core/hashed/row_scheme.h"

namespace bhe {

enum class Fusion { kSum, kMean, kProduct, kConcat };

// Takes "sum", "mean", "product" or "concat".
Fusion ParseFusion(std::string_view name);

// Everything about a lookup that does not change from batch to batch.
struct LookupPlan {
  RowScheme scheme;
  Fusion fusion = Fusion::kSum;
  Combiner combiner = Combiner::kNone;

  bool pooled() const { return combiner != Combiner::kNone; }
  // How many rows lie side by side in one vector of output.
  int segments() const {
    return fusion == Fusion::kConcat ? scheme.num_blocks() : 1;
  }
  template <typename T>
  T fusion_factor() const {
    return fusion == Fusion::kMean ? T{1} / scheme.num_blocks() : T{1};
  }
};

// Views of one batch's arrays, which the caller owns. T is float or double.
template <typename T, typename KeyView = Keys>
struct LookupInputs {
  const T* matrix = nullptr;  // [matrix_rows, width]
  int64_t matrix_rows = 0;
  int64_t width = 0;
  KeyView keys;
  Bags bags;                   // Without a combiner, one for each key.
  const T* weights = nullptr;  // One for each key; needs a combiner.
};

// The most keys times blocks in one batch: the gradient numbers rows in int32.
inline constexpr int64_t kMaxRowReads = (int64_t{1} << 31) - 1;

// The part of CheckLookup that reads no array.
void CheckLookupSizes(const RowScheme& scheme, int64_t matrix_rows,
                      int64_t width, int64_t num_keys);

// Throws unless Lookup and LookupGradient stay in bounds on these inputs.
template <typename T>
void CheckLookup(const LookupPlan& plan, const LookupInputs<T>& inputs);

// Fills `output`, which is [bags.count, plan.segments() * width].
template <typename T>
void Lookup(const Executor& executor, const LookupPlan& plan,
            const LookupInputs<T>& inputs, T* output);

}  // namespace bhe

#endif  // BHE_CORE_HASHED_LOOKUP_H_
