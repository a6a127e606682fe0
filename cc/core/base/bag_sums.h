// The pooling that every lookup on the CPU shares.
#ifndef BHE_CORE_BASE_BAG_SUMS_H_
#define BHE_CORE_BASE_BAG_SUMS_H_

#include <algorithm>
#include <memory>

#include "cc/core/base/executor.h"
#include "cc/core/base/huge_pages.h"
#include "cc/core/base/pooling.h"
#include "cc/core/base/tile.h"

namespace bhe {

// Shares whole bags among threads, which each call `read(begin, end, shares)`
// for their keys. With a combiner, those keys' shares are set and their bags'
// outputs are zeros. Without one, `shares` is null.
template <typename T, typename Read>
void ForKeysOfBags(const Executor& executor, Combiner combiner,
                   const Keys& keys, const Bags& bags, const T* weights,
                   double cost_per_key, T* output, int64_t output_dim,
                   const Read& read, int64_t least_bags = 1) {
  if (bags.count == 0) return;
  PreferHugePages(output, bags.count * output_dim);
  const std::unique_ptr<Share<T>[]> shares(
      combiner != Combiner::kNone ? new Share<T>[keys.count] : nullptr);
  const double cost = cost_per_key * keys.count / bags.count;
  executor.ForRanges(
      bags.count, cost,
      [&](int64_t first, int64_t end) {
        if (shares) {
          ComputeShares(combiner, keys, bags, weights, first, end,
                        shares.get());
          std::fill(output + first * output_dim, output + end * output_dim,
                    T{0});
        }
        read(bags.first_key(first), bags.first_key(end), shares.get());
      },
      least_bags);
}

// Adds `count` adjacent keys to their bags. `term(i, column, tile)` fills the
// tile with what key i adds, or returns false if that is nothing.
//
// A bag's sum stays in registers. One that began in an earlier call goes on
// from the output, so where the calls are cut changes no bit.
template <typename T, typename Tiling, typename Term>
BHE_INLINE inline void AddToBags(const Tiling tiling, const Share<T>* shares,
                                 int64_t count, T* output, int64_t output_dim,
                                 const Term term) {
  for (int64_t begin = 0, i = 0; begin < count; begin = i) {
    const int64_t bag = shares[begin].bag;
    tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
      auto tile = sum;
      T* const to = output + bag * output_dim + column;
      sum.Load(to);
      for (i = begin; i < count && shares[i].bag == bag; ++i) {
        if (term(i, column, tile)) sum.Add(tile);
      }
      sum.Store(to);
    });
  }
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_BAG_SUMS_H_
