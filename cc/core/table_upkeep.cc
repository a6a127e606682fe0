#include "cc/core/table_upkeep.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace bhe {
namespace {

constexpr int64_t kNever = TableOptions::kNever;

// From this max_keys on, a scan at every step would dominate the step, so a
// full table makes room for 1/kHeadroom of its keys at once.
constexpr int64_t kLargeTable = 1 << 16;
constexpr int64_t kHeadroom = 32;

// Returns how many keys went.
template <typename Doomed>
int64_t RemoveIf(TableState& state, const Doomed& doomed) {
  ++state.scans;
  const int64_t before = state.num_entries();
  for (Shard& shard : state.shards) {
    shard.index.EraseIf([&](const Cell& cell) {
      if (!doomed(cell, shard.counters(cell))) return false;
      state.journal.NoteRemoval(state.step, cell.key);
      shard.pools[cell.stored].Free(cell.row);
      return true;
    });
    Compact(shard);
  }
  return before - state.num_entries();
}

void Fold(TableState& state) {
  std::vector<float> frequencies;
  frequencies.reserve(state.num_entries());
  // In the order of memory. A free row's zeros stay zeros, and are not listed.
  for (const Shard& shard : state.shards) {
    for (const RowPool& pool : shard.pools) {
      for (int64_t row = 0; row < pool.end(); ++row) {
        if (state.policy.Decay(pool.counters(row)))
          frequencies.push_back(pool.counters(row).freq_acc);
      }
    }
  }
  state.policy.SetThresholds(std::move(frequencies));
  state.journal.NoteFold(state.step, state.policy.thresholds());
  for (Shard& shard : state.shards) {
    shard.index.ForEach([&](Cell& cell) {
      const int blocks = state.policy.Regrade(cell, shard.counters(cell));
      if (blocks < cell.stored) state.SetStored(cell, blocks);
    });
  }
  RemoveIf(state, [&](const Cell& cell, const Counters& counters) {
    return cell.stored == 0 &&
           counters.freq_acc <= state.options.policy.min_frequency;
  });
}

void EvictExpired(TableState& state) {
  const TableOptions& options = state.options;
  if (options.steps_to_live == kNever && options.steps_to_live_l2reg == kNever)
    return;
  state.evictions +=
      RemoveIf(state, [&](const Cell& cell, const Counters& counters) {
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

void EvictColdest(TableState& state) {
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
    shard.index.ForEach([&](const Cell& cell) {
      all.push_back(warmth(cell, shard.counters(cell)));
    });
  }
  const auto last =
      all.end() - 1 - (limit - (limit >= kLargeTable ? limit / kHeadroom : 0));
  std::nth_element(all.begin(), last, all.end());
  state.evictions +=
      RemoveIf(state, [&](const Cell& cell, const Counters& counters) {
        return warmth(cell, counters) <= *last;
      });
}

}  // namespace

void Compact(Shard& shard) {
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

void FinishStep(TableState& state) {
  const PolicyOptions& policy = state.options.policy;
  if (policy.rule != PolicyRule::kNone && state.step % policy.update_every == 0)
    Fold(state);
  if (state.step % kStepsBetweenExpiry == 0) EvictExpired(state);
  EvictColdest(state);
  state.journal.Trim(state.num_entries());
}

void Evict(TableState& state) {
  ++state.edits;
  EvictExpired(state);
  EvictColdest(state);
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
