#include "cc/core/lookup_gradient.h"

#include <algorithm>
#include <memory>

namespace bhe {
namespace {

// A chunk's upstream gradient is read once for each block, so it should stay
// in the first-level cache.
constexpr int64_t kChunkBytes = 8192;

// How many keys lie between asking for a row's sum and adding to it.
constexpr int kPrefetchKeys = 8;

// When threads outnumber tables, they deal out each table's places in stripes:
// the hot rows come first, and so are spread over all of them.
constexpr int32_t kStripe = 16;

// The sums that one thread owns: in tables [first_table, end_table), the
// stripes whose number is `part` modulo `parts`, a power of two.
struct Territory {
  int first_table;
  int end_table;
  int part;
  int parts;

  bool Owns(int32_t place) const {
    return (place != DistinctRows::kNowhere) &
           ((static_cast<uint32_t>(place) / kStripe & (parts - 1)) ==
            static_cast<uint32_t>(part));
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

// Adds what each of the `count` keys in `owned` sends to its row of `block`.
template <typename T, int kBytes, bool kProduct>
BHE_INLINE inline void AddKeys(const Backward<T>& job, int block,
                               const int32_t* owned, int count) {
  const DistinctRows& distinct = job.distinct;
  const int64_t width = job.inputs.width;
  const int blocks = job.plan.scheme.num_blocks();
  const int segments = job.plan.segments();
  const T fusion_factor = job.plan.template fusion_factor<T>();
  const Share<T>* const shares = job.shares;
  const int32_t* const places = distinct.places(block);
  const T* const upstream = job.upstream + (block % segments) * width;
  const int table = block / distinct.blocks_per_table();
  T* const sums = job.gradient + distinct.first_place(table) * width;

  for (int k = 0; k < count; ++k) {
    if (k + kPrefetchKeys < count) {
      PrefetchRow(sums, places[owned[k + kPrefetchKeys]], width);
    }
    const int64_t i = owned[k];
    const T* from = upstream + (shares ? shares[i].bag : i) * segments * width;
    const T factor = shares ? shares[i].factor * fusion_factor : fusion_factor;
    T* to = sums + places[i] * width;

    const T* others[kMaxBlocks];
    int num_others = 0;
    for (int b = 0; kProduct && b < blocks; ++b) {
      if (b == block) continue;
      const int64_t row = distinct.rows(b)[distinct.places(b)[i]];
      others[num_others++] = job.inputs.table + row * width;
    }
    ForEachTile<T, kBytes>(width, [&](auto tile, int64_t column) BHE_INLINE {
      tile.Load(from + column);
      tile.Scale(factor);
      for (int b = 0; b < num_others; ++b) tile.Multiply(others[b] + column);
      tile.Add(to + column);
      tile.Store(to + column);
    });
  }
}

template <typename T>
void SumTerritory(Isa isa, const Backward<T>& job, const Territory territory) {
  const DistinctRows& distinct = job.distinct;
  const int64_t width = job.inputs.width;
  for (int t = territory.first_table; t < territory.end_table; ++t) {
    const int64_t end = distinct.first_place(t + 1);
    for (int64_t place = distinct.first_place(t) + territory.part * kStripe;
         place < end; place += territory.parts * kStripe) {
      std::fill_n(job.gradient + place * width,
                  std::min<int64_t>(kStripe, end - place) * width, T{0});
    }
  }

  const int64_t num_keys = job.inputs.keys.count;
  const int64_t step = std::clamp<int64_t>(kChunkBytes / (width * sizeof(T)),
                                           4 * kPrefetchKeys, kMaxChunk);
  const int first_block = territory.first_table * distinct.blocks_per_table();
  const int end_block = territory.end_table * distinct.blocks_per_table();
  for (int64_t begin = 0; begin < num_keys; begin += step) {
    const int64_t end = std::min(num_keys, begin + step);
    for (int block = first_block; block < end_block; ++block) {
      // Listed without a branch, since who owns a key is a coin toss.
      const int32_t* const places = distinct.places(block);
      int32_t owned[kMaxChunk];
      int count = 0;
      for (int64_t i = begin; i < end; ++i) {
        owned[count] = static_cast<int32_t>(i);
        count += territory.Owns(places[i]);
      }
      WithConstant(job.plan.fusion == Fusion::kProduct, [&](auto product) {
        Dispatch(isa, [&](auto bytes) BHE_INLINE {
          AddKeys<T, bytes, product>(job, block, owned, count);
        });
      });
    }
  }
}

}  // namespace

template <typename T>
void LookupGradient(const Executor& executor, const LookupPlan& plan,
                    const LookupInputs<T>& inputs, const DistinctRows& distinct,
                    const T* upstream, T* gradient) {
  if (distinct.size() == 0) return;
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
  const int tables = distinct.num_tables();
  const int groups = std::min(tables, threads);
  int parts = 1;
  while (groups * parts * 2 <= threads) parts *= 2;
  const Backward<T> job{plan,         inputs,   distinct,
                        shares.get(), upstream, gradient};
  executor.Run(groups * parts, threads, [&](int64_t task) {
    const int group = static_cast<int>(task / parts);
    SumTerritory(executor.isa(), job,
                 {group * tables / groups, (group + 1) * tables / groups,
                  static_cast<int>(task % parts), parts});
  });
}

template void LookupGradient(const Executor&, const LookupPlan&,
                             const LookupInputs<float>&, const DistinctRows&,
                             const float*, float*);
template void LookupGradient(const Executor&, const LookupPlan&,
                             const LookupInputs<double>&, const DistinctRows&,
                             const double*, double*);

}  // namespace bhe
