// What the kernels of the lookup and of its gradient know of a batch.
#ifndef BHE_CUDA_JOB_H_
#define BHE_CUDA_JOB_H_

#include <cstdint>

#include "cc/cuda/grid.h"
#include "cc/cuda/lookup.h"

namespace bhe::cuda {

// A tile's keys are hashed once, each by one thread, into this many rows in
// shared memory. It is small, to leave the first-level cache to hot rows.
inline constexpr int kTileRows = 4 * kThreads;

// A batch is cut into at least this many tiles, if they still fill a team: a
// large GPU runs about as many at once.
inline constexpr int64_t kEnoughTiles = 1024;

// How many loads a thread starts before it uses the first.
inline constexpr int kLoadsInFlight = 4;

template <typename T>
struct Job {
  // Queues the work that Factor relies on.
  Job(const Stream& stream, const LookupPlan& plan, const Inputs<T>& inputs)
      : scheme(plan.scheme),
        inputs(inputs),
        segments(plan.segments()),
        output_dim(segments * inputs.width),
        product(plan.fusion == Fusion::kProduct),
        fusion_factor(plan.fusion_factor<T>()) {
    if (plan.combiner != Combiner::kMean && plan.combiner != Combiner::kSqrtn)
      return;
    scales = stream.Scratch<double>(inputs.bags.count);
    ForEach(stream, inputs.bags.count, ScaleBag{inputs, plan.combiner, scales});
  }

  int max_tile_keys() const {
    return Min(kThreads, kTileRows / scheme.num_blocks());
  }

  // Stays among the keys whatever the splits say.
  BHE_DEVICE static int64_t FirstKey(const Inputs<T>& inputs, int64_t bag) {
    return Max(0, Min(inputs.bags.first_key(bag), inputs.keys.count));
  }

  BHE_DEVICE static T Weight(const Inputs<T>& inputs, int64_t i) {
    return inputs.weights != nullptr ? inputs.weights[i] : 1;
  }

  // Stays among the bags, of which there must be one, whatever the splits say.
  BHE_DEVICE int64_t BagOf(int64_t i) const {
    const Bags& bags = inputs.bags;
    if (bags.splits == nullptr) return i / bags.size;
    int64_t low = 0, high = bags.count;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (bags.splits[middle] <= i ? low : high) = middle;
    }
    return low;
  }

  // What the fused rows of key i are multiplied by.
  BHE_DEVICE T Factor(int64_t i, int64_t bag) const {
    const T weight = Weight(inputs, i);
    return (scales != nullptr ? static_cast<T>(weight * scales[bag]) : weight) *
           fusion_factor;
  }

  struct ScaleBag {
    BHE_DEVICE void operator()(int64_t bag) const {
      BagScale scale(combiner);
      const int64_t end = FirstKey(inputs, bag + 1);
      for (int64_t i = FirstKey(inputs, bag); i < end; ++i) {
        scale.Add(inputs.keys.masked(i) ? 0 : Weight(inputs, i));
      }
      scales[bag] = scale.value();
    }

    Inputs<T> inputs;
    Combiner combiner;
    double* scales;
  };

  RowScheme scheme;
  Inputs<T> inputs;
  int segments;
  int64_t output_dim;
  bool product;
  T fusion_factor;
  double* scales = nullptr;  // For each bag, unless all are 1.
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_JOB_H_
