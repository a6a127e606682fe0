// Pooling: output[bag] is the sum, over the bag's keys, of factor * vector.
// The three combiners differ only in the factor.
#ifndef BHE_CORE_BASE_POOLING_H_
#define BHE_CORE_BASE_POOLING_H_

#include <cmath>
#include <cstdint>
#include <string_view>

#include "cc/core/base/host_device.h"
#include "cc/core/base/keys.h"

namespace bhe {

enum class Combiner { kNone, kSum, kMean, kSqrtn };

// Takes "none", "sum", "mean" or "sqrtn".
Combiner ParseCombiner(std::string_view name);

// Runs of adjacent keys, each of which gives one vector of output.
struct Bags {
  int64_t count = 0;
  // Bag b holds the keys from splits[b] to splits[b + 1]; without splits,
  // every bag holds `size` keys.
  const int64_t* splits = nullptr;
  int64_t size = 1;

  BHE_HOST_DEVICE int64_t first_key(int64_t bag) const {
    return splits != nullptr ? splits[bag] : bag * size;
  }
};

// Throws unless the bags hold each of `num_keys` keys once.
void CheckBags(const Bags& bags, int64_t num_keys);

// What a combiner other than the sum multiplies a bag's weights by. It is found
// in double, where the squares of float weights cannot overflow.
class BagScale {
 public:
  BHE_HOST_DEVICE explicit BagScale(Combiner combiner)
      : root_(combiner == Combiner::kSqrtn) {}
  BHE_HOST_DEVICE void Add(double weight) {
    total_ += root_ ? weight * weight : weight;
  }
  BHE_HOST_DEVICE double value() const {
    return total_ == 0 ? 0 : 1 / (root_ ? std::sqrt(total_) : total_);
  }

 private:
  bool root_;
  double total_ = 0;
};

// What one key adds to the output.
template <typename T>
struct Share {
  int64_t bag;
  T factor;
};

// Sets shares[i] for each key i of the bags in [first_bag, end_bag). `weights`
// has one entry for each key, or is null for weights of 1.
template <typename T>
void ComputeShares(Combiner combiner, const Keys& keys, const Bags& bags,
                   const T* weights, int64_t first_bag, int64_t end_bag,
                   Share<T>* shares);

}  // namespace bhe

#endif  // BHE_CORE_BASE_POOLING_H_
