#include "cc/core/table_upkeep.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "cc/core/table_scan.h"

namespace bhe {
namespace {

constexpr int64_t kNever = TableOptions::kNever;

// From this max_keys on, a scan at every step would dominate the step, so a
// full table makes room for 1/kHeadroom of its keys at once.
constexpr int64_t kLargeTable = 1 << 16;
constexpr int64_t kHeadroom = 32;

// Returns how many keys went.
template <typename Doomed>
int64_t RemoveIf(const Executor& executor, TableState& state, Shard& shard,
                 const Doomed& doomed) {
  const std::vector<int64_t> keys = SelectKeys(executor, shard, doomed);
  ChangeKeys(shard, keys, [&](Cell& cell) {
    state.journal.NoteRemoval(state.step, cell.key);
    shard.Erase(cell);
  });
  return keys.size();
}

template <typename Doomed>
void EvictIf(const Executor& executor, TableState& state,
             const Doomed& doomed) {
  ++state.scans;
  for (Shard& shard : state.shards) {
    state.evictions += RemoveIf(executor, state, shard, doomed);
    Compact(shard);
  }
}

void Fold(const Executor& executor, TableState& state) {
  ++state.scans;
  const FrequencyPolicy& policy = state.policy;
  // One to spare, so that a frequency can be written before it is judged.
  std::vector<float> frequencies(state.num_entries() + 1);
  size_t listed = 0;
  // In the order of memory. A free row's zeros stay zeros, and are not listed.
  for (const Shard& shard : state.shards) {
    for (const RowPool& pool : shard.pools) {
      for (int64_t row = 0; row < pool.end(); ++row) {
        const bool counts = policy.Decay(pool.counters(row));
        frequencies[listed] = pool.counters(row).freq_acc;
        listed += counts;
      }
    }
  }
  frequencies.resize(listed);
  state.policy.SetThresholds(std::move(frequencies));
  state.journal.NoteFold(state.step, policy.thresholds());
  for (Shard& shard : state.shards) {
    const auto too_wide = [&](Cell& cell, const Counters& counters) {
      return policy.Regrade(cell, counters) < cell.stored;
    };
    ChangeKeys(shard, SelectKeys(executor, shard, too_wide), [&](Cell& cell) {
      state.SetStored(cell, policy.Width(cell, shard.counters(cell)));
    });
    if (shard.pools[0].live() > 0) {
      RemoveIf(executor, state, shard,
               [&](const Cell& cell, const Counters& counters) {
                 return cell.stored == 0 &&
                        counters.freq_acc <= state.options.policy.min_frequency;
               });
    }
    Compact(shard);
  }
}

void EvictExpired(const Executor& executor, TableState& state) {
  const TableOptions& options = state.options;
  if (options.steps_to_live == kNever && options.steps_to_live_l2reg == kNever)
    return;
  EvictIf(executor, state, [&](const Cell& cell, const Counters& counters) {
    const auto outlived = [&](int64_t steps) {
      return steps != kNever && state.Idle(counters) > steps;
    };
    if (outlived(options.steps_to_live)) return true;
    if (!outlived(options.steps_to_live_l2reg)) return false;
    float values[kMaxTableWidth];
    state.Read(cell.key, &cell, cell.stored, values);
    double squares = 0;
    for (int64_t c = 0; c < cell.stored * options.block_dim; ++c)
      squares += double{values[c]} * values[c];
    return squares / 2 < options.l2reg_theta;
  });
}

void EvictColdest(const Executor& executor, TableState& state) {
  const int64_t limit = state.options.max_keys;
  if (limit == kNever || state.num_entries() <= limit) return;
  const bool by_frequency = state.options.policy.rule != PolicyRule::kNone;
  // The key settles ties, so that the layout of the table decides nothing.
  using Warmth = std::tuple<float, uint32_t, int64_t>;
  const auto warmth = [&](const Cell& cell, const Counters& counters) {
    return Warmth(by_frequency ? state.policy.Frequency(counters) : 0,
                  ~state.Idle(counters), cell.key);
  };
  std::vector<Warmth> all;
  all.reserve(state.num_entries());
  for (const Shard& shard : state.shards) {
    SelectKeys(Executor(), shard,
               [&](const Cell& cell, const Counters& counters) {
                 all.push_back(warmth(cell, counters));
                 return false;
               });
  }
  const auto last =
      all.end() - 1 - (limit - (limit >= kLargeTable ? limit / kHeadroom : 0));
  std::nth_element(all.begin(), last, all.end());
  EvictIf(executor, state, [&](const Cell& cell, const Counters& counters) {
    return warmth(cell, counters) <= *last;
  });
}

}  // namespace

void Compact(Shard& shard) {
  shard.index.Shrink();
  std::vector<char> sparse;
  for (const RowPool& pool : shard.pools)
    sparse.push_back(pool.end() - pool.live() > pool.live() / 4);
  if (std::count(sparse.begin(), sparse.end(), true) == 0) return;
  shard.index.ForEach([&](Cell& cell) {
    if (sparse[cell.stored])
      cell.row = shard.pools[cell.stored].Lower(cell.row);
  });
  for (size_t blocks = 0; blocks < sparse.size(); ++blocks) {
    if (sparse[blocks]) shard.pools[blocks].Trim();
  }
}

void FinishStep(const Executor& executor, TableState& state) {
  const PolicyOptions& policy = state.options.policy;
  if (policy.rule != PolicyRule::kNone && state.step % policy.update_every == 0)
    Fold(executor, state);
  if (state.step % kStepsBetweenExpiry == 0) EvictExpired(executor, state);
  EvictColdest(executor, state);
  state.journal.Trim(state.num_entries());
}

void Evict(const Executor& executor, TableState& state) {
  ++state.edits;
  EvictExpired(executor, state);
  EvictColdest(executor, state);
  state.journal.Trim(state.num_entries());
}

void ReplayFolds(const std::vector<std::vector<double>>& thresholds,
                 TableState& state) {
  std::vector<FrequencyPolicy> folds(thresholds.size(), state.policy);
  for (size_t f = 0; f < folds.size(); ++f)
    folds[f].Restore(state.policy.folds() + 1 + f, thresholds[f]);
  // Room for every key to narrow, so that nothing throws with some keys folded.
  for (Shard& shard : state.shards) {
    int64_t wider = 0;
    for (auto pool = shard.pools.rbegin(); pool != shard.pools.rend(); ++pool) {
      pool->Reserve(wider);
      wider += pool->live();
    }
  }
  for (Shard& shard : state.shards) {
    shard.index.ForEach([&](Cell& cell) {
      int blocks = cell.stored;
      for (const FrequencyPolicy& fold : folds) {
        fold.Decay(shard.counters(cell));
        blocks = std::min(blocks, fold.Regrade(cell, shard.counters(cell)));
      }
      state.SetStored(cell, blocks);
    });
  }
  state.policy = std::move(folds.back());
  for (Shard& shard : state.shards) Compact(shard);
  ++state.scans;
}

}  // namespace bhe
