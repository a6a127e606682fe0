#include "cc/core/training/sparse_gradient.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cc/core/base/dealer.h"
#include "cc/core/base/distinct_keys.h"
#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

// How many terms lie between asking for one's values and adding them.
constexpr int64_t kPrefetchTerms = 12;

// `factor` times the first `blocks` blocks at `values` go to the sum of `key`.
struct Term {
  int64_t key;
  const float* values;
  float factor;
  float count;
  int32_t blocks;
  int32_t place;  // Of the key among its group's distinct keys.
};

// In double, where the squares of a scaled loss's gradient cannot overflow.
BHE_INLINE inline double SumOfSquares(const float* values, int64_t count) {
  constexpr int kLanes = 16;
  double sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] += double{values[i + lane]} * values[i + lane];
  }
  for (; i < count; ++i) sums[0] += double{values[i]} * values[i];
  return std::accumulate(sums, sums + kLanes, 0.0);
}

// `for_each_term(begin, end, visit)` calls `visit` with the terms of a range of
// `limit` items, each of which has one term or none.
template <typename ForEachTerm>
SparseGradient SumByKey(const Executor& executor, int64_t block_dim,
                        int64_t limit, const ForEachTerm& for_each_term) {
  if (limit > std::numeric_limits<int32_t>::max()) {
    Refuse("one step has ", limit,
           " keys, but at most 2^31 - 1 fit; use smaller batches");
  }
  const int threads = executor.ThreadsFor(1.0 * limit * kCostPerFind);
  Dealer<Term> dealer(limit, threads);
  dealer.Deal(executor, limit, for_each_term);

  const int64_t groups = dealer.groups();
  const auto cells = MakeScratch<int32_t>(2 * limit);
  const auto distinct = MakeScratch<Distinct>(limit);
  std::vector<int64_t> first_key(groups + 1), first_value(groups + 1);
  executor.Run(groups, threads, [&](int64_t p) {
    Distinct* const entries = distinct.get() + dealer.first(p);
    const int32_t count =
        NumberKeys(dealer.terms(p), dealer.size(p),
                   cells.get() + 2 * dealer.first(p), entries);
    int64_t blocks = 0;
    for (int32_t i = 0; i < count; ++i) blocks += entries[i].blocks;
    first_key[p + 1] = count;
    first_value[p + 1] = blocks * block_dim;
  });
  std::partial_sum(first_key.begin(), first_key.end(), first_key.begin());
  std::partial_sum(first_value.begin(), first_value.end(), first_value.begin());

  SparseGradient sum;
  sum.keys.resize(first_key.back());
  sum.counts.resize(sum.size());
  sum.blocks.resize(sum.size());
  sum.offsets.resize(sum.size() + 1);
  sum.offsets.back() = first_value.back();
  sum.values = MakeScratch<float>(first_value.back());

  std::vector<double> squares(groups);
  executor.Run(groups, threads, [&](int64_t p) {
    const Distinct* entry = distinct.get() + dealer.first(p);
    for (int64_t i = first_key[p], at = first_value[p]; i < first_key[p + 1];
         ++i, ++entry) {
      sum.keys[i] = entry->key;
      sum.counts[i] = entry->count;
      sum.blocks[i] = static_cast<uint8_t>(entry->blocks);
      sum.offsets[i] = at;
      at += entry->blocks * block_dim;
    }
    float* const values = sum.values.get();
    const int64_t* const offsets = sum.offsets.data() + first_key[p];
    const int64_t length = first_value[p + 1] - first_value[p];
    std::fill_n(values + first_value[p], length, 0.f);
    const Term* const begin = dealer.terms(p);
    const Term* const end = begin + dealer.size(p);
    DispatchTiled<float>(
        executor.isa(), block_dim, [=](auto tiling) BHE_INLINE {
          for (const Term* term = begin; term != end; ++term) {
            if (end - term > kPrefetchTerms) {
              PrefetchRow(term[kPrefetchTerms].values, 0,
                          term[kPrefetchTerms].blocks * block_dim);
            }
            AddScaled(tiling, term->blocks, term->values, term->factor,
                      values + offsets[term->place]);
          }
        });
    Dispatch(executor.isa(), [&](auto) BHE_INLINE {
      squares[p] = SumOfSquares(values + first_value[p], length);
    });
  });
  sum.norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  return sum;
}

}  // namespace

void SparseGradient::AllocateValues(int64_t block_dim) {
  offsets.assign(size() + 1, 0);
  for (int64_t i = 0; i < size(); ++i)
    offsets[i + 1] = offsets[i] + blocks[i] * block_dim;
  values = MakeScratch<float>(offsets.back());
}

SparseGradient GradientOfLookup(const Executor& executor, int64_t block_dim,
                                int64_t num_blocks, const TableBatch& batch,
                                const float* upstream) {
  const Keys keys = batch.keys;
  const bool pooled = batch.combiner != Combiner::kNone;
  const std::unique_ptr<Share<float>[]> shares(
      pooled ? new Share<float>[keys.count] : nullptr);
  if (pooled && keys.count > 0) {
    const double cost = 2. * kCostPerRow * keys.count / batch.bags.count;
    executor.ForRanges(batch.bags.count, cost, [&](int64_t begin, int64_t end) {
      ComputeShares(batch.combiner, keys, batch.bags, batch.weights, begin, end,
                    shares.get());
    });
  }
  const int64_t width = block_dim * num_blocks;
  return SumByKey(executor, block_dim, keys.count,
                  [&](int64_t i, int64_t end, const auto& visit) {
                    for (; i < end; ++i) {
                      if (keys.values[i] == keys.mask) continue;
                      const Share<float> share =
                          pooled ? shares[i] : Share<float>{i, 1};
                      visit({keys.values[i], upstream + share.bag * width,
                             share.factor, 1, batch.blocks_at(i), 0});
                    }
                  });
}

SparseGradient GradientOfGather(const Executor& executor, int64_t block_dim,
                                const TableBatch& distinct, const float* counts,
                                const float* upstream) {
  const Keys keys = distinct.keys;
  std::vector<int64_t> first_block(keys.count);
  std::exclusive_scan(distinct.blocknums, distinct.blocknums + keys.count,
                      first_block.begin(), int64_t{0});
  return SumByKey(
      executor, block_dim, keys.count,
      [&](int64_t i, int64_t end, const auto& visit) {
        for (; i < end; ++i) {
          visit({keys.values[i], upstream + first_block[i] * block_dim, 1,
                 counts[i], static_cast<int32_t>(distinct.blocknums[i]), 0});
        }
      });
}

ScaledGradient SumGradients(const Executor& executor, int64_t block_dim,
                            const std::vector<ScaledGradient>& terms) {
  if (terms.size() == 1) return terms[0];
  int64_t limit = 0;
  for (const ScaledGradient& term : terms) limit += term.gradient->size();
  SparseGradient sum =
      SumByKey(executor, block_dim, limit,
               [&](int64_t begin, int64_t end, const auto& visit) {
                 for (const auto& [g, factor] : terms) {
                   for (int64_t i = std::max<int64_t>(begin, 0);
                        i < std::min(end, g->size()); ++i) {
                     visit({g->keys[i], g->values.get() + g->offsets[i], factor,
                            g->counts[i], g->blocks[i], 0});
                   }
                   begin -= g->size();
                   end -= g->size();
                 }
               });
  return {std::make_shared<SparseGradient>(std::move(sum)), 1};
}

}  // namespace bhe
