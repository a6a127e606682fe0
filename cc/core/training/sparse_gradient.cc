#include "cc/core/training/sparse_gradient.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cc/core/base/distinct_keys.h"
#include "cc/core/base/errors.h"
#include "cc/core/base/huge_pages.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

// Keys are first dealt into groups, by hash. A group is one thread's task, and
// small enough that its sums stay in a near cache.
constexpr int64_t kKeysPerGroup = 4096;
constexpr int64_t kMaxGroups = 64;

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

// `for_each_term(visit)` calls `visit` with each of at most `limit` terms.
template <typename ForEachTerm>
SparseGradient SumByKey(const Executor& executor, int64_t block_dim,
                        int64_t limit, const ForEachTerm& for_each_term) {
  if (limit > std::numeric_limits<int32_t>::max()) {
    Refuse("one step has ", limit,
           " keys, but at most 2^31 - 1 fit; use smaller batches");
  }
  int64_t groups = 1;
  while (groups < kMaxGroups && groups * kKeysPerGroup < limit) groups *= 2;
  const auto group_of = [groups](const Term& term) {
    return Fmix64(term.key) & (groups - 1);
  };
  std::vector<int64_t> first(groups + 1);
  for_each_term([&](const Term& term) { ++first[group_of(term) + 1]; });
  std::partial_sum(first.begin(), first.end(), first.begin());
  const std::unique_ptr<Term[]> terms(new Term[limit]);
  std::vector<int64_t> next = first;
  for_each_term(
      [&](const Term& term) { terms[next[group_of(term)]++] = term; });

  const int threads = executor.ThreadsFor(1.0 * limit * kCostPerFind);
  const std::unique_ptr<int32_t[]> cells(new int32_t[2 * limit]);
  const std::unique_ptr<Distinct[]> distinct(new Distinct[limit]);
  std::vector<int64_t> first_key(groups + 1);
  executor.Run(groups, threads, [&](int64_t p) {
    first_key[p + 1] =
        NumberKeys(terms.get() + first[p], first[p + 1] - first[p],
                   cells.get() + 2 * first[p], distinct.get() + first[p]);
  });
  std::partial_sum(first_key.begin(), first_key.end(), first_key.begin());

  SparseGradient sum;
  sum.keys.resize(first_key.back());
  sum.counts.resize(sum.size());
  sum.blocks.resize(sum.size());
  for (int64_t p = 0; p < groups; ++p) {
    const Distinct* entry = distinct.get() + first[p];
    for (int64_t i = first_key[p]; i < first_key[p + 1]; ++i, ++entry) {
      sum.keys[i] = entry->key;
      sum.counts[i] = entry->count;
      sum.blocks[i] = static_cast<uint8_t>(entry->blocks);
    }
  }
  sum.AllocateValues(block_dim);

  std::vector<double> squares(groups);
  executor.Run(groups, threads, [&](int64_t p) {
    float* const values = sum.values.get();
    const int64_t* const offsets = sum.offsets.data() + first_key[p];
    const int64_t length = sum.offsets[first_key[p + 1]] - offsets[0];
    std::fill_n(values + offsets[0], length, 0.f);
    const Term* const begin = terms.get() + first[p];
    const Term* const end = terms.get() + first[p + 1];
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
      squares[p] = SumOfSquares(values + offsets[0], length);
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
  values.reset(new float[offsets.back()]);
  PreferHugePages(values.get(), offsets.back());
}

SparseGradient GradientOfLookup(const Executor& executor, int64_t block_dim,
                                int64_t num_blocks, const TableBatch& batch,
                                const float* upstream) {
  const Keys keys = batch.keys;
  const bool pooled = batch.combiner != Combiner::kNone;
  std::vector<Share<float>> shares(pooled ? keys.count : 0);
  if (pooled)
    ComputeShares(batch.combiner, keys, batch.bags, batch.weights, 0,
                  batch.bags.count, shares.data());
  const int64_t width = block_dim * num_blocks;
  return SumByKey(executor, block_dim, keys.count, [&](const auto& visit) {
    for (int64_t i = 0; i < keys.count; ++i) {
      if (keys.values[i] == keys.mask) continue;
      const Share<float> share = pooled ? shares[i] : Share<float>{i, 1};
      visit({keys.values[i], upstream + share.bag * width, share.factor, 1,
             batch.blocks_at(i), 0});
    }
  });
}

SparseGradient GradientOfGather(const Executor& executor, int64_t block_dim,
                                const TableBatch& distinct, const float* counts,
                                const float* upstream) {
  const Keys keys = distinct.keys;
  return SumByKey(executor, block_dim, keys.count, [&](const auto& visit) {
    const float* values = upstream;
    for (int64_t i = 0; i < keys.count; ++i) {
      const auto blocks = static_cast<int32_t>(distinct.blocknums[i]);
      visit({keys.values[i], values, 1, counts[i], blocks, 0});
      values += blocks * block_dim;
    }
  });
}

ScaledGradient SumGradients(const Executor& executor, int64_t block_dim,
                            const std::vector<ScaledGradient>& terms) {
  if (terms.size() == 1) return terms[0];
  int64_t limit = 0;
  for (const ScaledGradient& term : terms) limit += term.gradient->size();
  SparseGradient sum =
      SumByKey(executor, block_dim, limit, [&](const auto& visit) {
        for (const auto& [g, factor] : terms) {
          for (int64_t i = 0; i < g->size(); ++i) {
            visit({g->keys[i], g->values.get() + g->offsets[i], factor,
                   g->counts[i], g->blocks[i], 0});
          }
        }
      });
  return {std::make_shared<SparseGradient>(std::move(sum)), 1};
}

}  // namespace bhe
