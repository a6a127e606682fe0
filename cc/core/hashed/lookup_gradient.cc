#include "cc/core/hashed/lookup_gradient.h"

#include <algorithm>
#include <memory>

#include "cc/core/base/huge_pages.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

// How many keys lie between asking for a row's sum and adding to it.
constexpr int kPrefetchKeys = 8;

// When threads outnumber codebooks, they deal out each codebook's places in
// stripes: the hot rows come first, and so are spread over all of them.
constexpr int32_t kStripe = 16;

// The sums that one thread owns: in the codebooks of [first_block, end_block),
// the stripes whose number is `turn` modulo `turns`, a power of two.
struct Territory {
  int first_block;
  int end_block;
  uint32_t turn;
  uint32_t turns;

  BHE_INLINE bool Owns(int32_t place) const {
    return (place != DistinctRows::kNowhere) &
           ((static_cast<uint32_t>(place) / kStripe & (turns - 1)) == turn);
  }
};

template <typename T>
struct Backward {
  const LookupPlan& plan;
  const LookupInputs<T>& inputs;
  const DistinctRows& distinct;
  const Share<T>* shares;  // Null unless pooled.
  const T* upstream;
  T* gradient;
};

// Adds what each of the `count` keys sends to rows of the territory. It goes
// key by key, so that the upstream gradient is read as one stream.
template <bool kProduct, typename T, typename Tiling>
BHE_INLINE inline void AddKeys(const Backward<T> job, const Territory territory,
                               const Tiling tiling, const int32_t* keys,
                               int count) {
  const int32_t* const places = job.distinct.places();
  const int64_t* const rows = job.distinct.rows();
  const int64_t num_keys = job.inputs.keys.count;
  const int64_t width = tiling.width;
  const int blocks = job.plan.scheme.num_blocks();
  const int64_t output_dim = job.plan.segments() * width;
  const int64_t block_stride = job.plan.segments() > 1 ? width : 0;
  const T fusion_factor = job.plan.template fusion_factor<T>();
  const bool prefetch = WorthPrefetching<T>(job.distinct.size(), width);

  for (int k = 0; k < count; ++k) {
    for (int block = territory.first_block;
         prefetch && k + kPrefetchKeys < count && block < territory.end_block;
         ++block) {
      const int32_t place = places[block * num_keys + keys[k + kPrefetchKeys]];
      PrefetchRow(job.gradient, place, width);
    }
    const int64_t i = keys[k];
    const T* const upstream =
        job.upstream + (job.shares ? job.shares[i].bag : i) * output_dim;
    const T factor =
        job.shares ? job.shares[i].factor * fusion_factor : fusion_factor;
    for (int block = territory.first_block; block < territory.end_block;
         ++block) {
      const int32_t place = places[block * num_keys + i];
      if (!territory.Owns(place)) continue;
      T* const to = job.gradient + place * width;
      tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
        tile.Load(upstream + block * block_stride + column);
        tile.Scale(factor);
        for (int other = 0; kProduct && other < blocks; ++other) {
          if (other == block) continue;
          const int64_t row = rows[places[other * num_keys + i]];
          tile.Multiply(job.inputs.matrix + row * width + column);
        }
        tile.Add(to + column);
        tile.Store(to + column);
      });
    }
  }
}

template <typename T>
void SumTerritory(Isa isa, const Backward<T>& job, const Territory territory) {
  const int64_t width = job.inputs.width;
  const int64_t end_place = job.distinct.end_place(territory.end_block - 1);
  for (int64_t place = job.distinct.first_place(territory.first_block), next;
       place < end_place; place = next) {
    next = std::min(end_place, (place / kStripe + 1) * kStripe);
    if (!territory.Owns(static_cast<int32_t>(place))) continue;
    std::fill(job.gradient + place * width, job.gradient + next * width, T{0});
  }

  const int64_t num_keys = job.inputs.keys.count;
  const int32_t* const places =
      job.distinct.places() + territory.first_block * num_keys;
  const bool one_block = territory.end_block - territory.first_block == 1;
  for (int64_t begin = 0; begin < num_keys; begin += kMaxChunk) {
    // Keys are sifted here, without a branch, where ownership is a coin toss.
    int32_t keys[kMaxChunk];
    int count = 0;
    for (int64_t i = begin; i < std::min(num_keys, begin + kMaxChunk); ++i) {
      keys[count] = static_cast<int32_t>(i);
      count += !one_block || territory.Owns(places[i]);
    }
    WithConstant(job.plan.fusion == Fusion::kProduct, [&](auto product) {
      constexpr bool kProduct = decltype(product)::value;
      DispatchTiled<T>(isa, width, [&](auto tiling) BHE_INLINE {
        AddKeys<kProduct>(job, territory, tiling, keys, count);
      });
    });
  }
}

}  // namespace

template <typename T>
void LookupGradient(const Executor& executor, const LookupPlan& plan,
                    const LookupInputs<T>& inputs, const DistinctRows& distinct,
                    const T* upstream, T* gradient) {
  if (distinct.size() == 0) return;
  PreferHugePages(gradient, distinct.size() * inputs.width);
  const int64_t num_keys = inputs.keys.count;
  std::unique_ptr<Share<T>[]> shares;
  if (plan.pooled()) {
    shares.reset(new Share<T>[num_keys]);
    const double cost = 1.0 * kCostPerRow * num_keys / inputs.bags.count;
    executor.ForRanges(
        inputs.bags.count, cost, [&](int64_t begin, int64_t end) {
          ComputeShares(plan.combiner, inputs.keys, inputs.bags, inputs.weights,
                        begin, end, shares.get());
        });
  }

  const int threads = executor.ThreadsFor(
      1.0 * num_keys * plan.scheme.num_blocks() * (inputs.width + kCostPerRow));
  const int blocks = plan.scheme.num_blocks();
  const int groups = plan.scheme.shared_table() ? 1 : std::min(blocks, threads);
  int turns = 1;
  while (groups * turns * 2 <= threads) turns *= 2;
  const Backward<T> job{plan,         inputs,   distinct,
                        shares.get(), upstream, gradient};
  executor.Run(groups * turns, threads, [&](int64_t task) {
    const int group = static_cast<int>(task / turns);
    SumTerritory(
        executor.isa(), job,
        {group * blocks / groups, (group + 1) * blocks / groups,
         static_cast<uint32_t>(task % turns), static_cast<uint32_t>(turns)});
  });
}

template void LookupGradient(const Executor&, const LookupPlan&,
                             const LookupInputs<float>&, const DistinctRows&,
                             const float*, float*);
template void LookupGradient(const Executor&, const LookupPlan&,
                             const LookupInputs<double>&, const DistinctRows&,
                             const double*, double*);

}  // namespace bhe
