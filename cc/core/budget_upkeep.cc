#include "cc/core/budget_upkeep.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cc/core/frozen_size.h"
#include "cc/core/table_lookup.h"
#include "cc/core/table_moves.h"
#include "cc/core/table_scan.h"
#include "cc/core/table_upkeep.h"

namespace bhe {
namespace {

// A key gains columns only at this multiple of the count that keeps them, so
// that keys near the price do not come and go and lose what they have learnt.
constexpr double kHysteresis = 2;
// A squeeze scans the table, so it frees 1/kHeadroom of the own rows' bytes.
constexpr int64_t kHeadroom = 32;
// In occurrences for each byte of the budget.
constexpr double kHalfLife = 32, kWindow = 4;
// When more than this share of a window's occurrences get no row, narrow shared
// rows serve better, and own rows keep only 1/kOwnShare of the budget. With so
// little they must then serve as many again to win the rest back.
constexpr double kMostMissed = 0.25;
constexpr int64_t kOwnShare = 16;

constexpr int64_t kPrefetchKeys = 8;

// The count that a level is worth at a price of 1.
float Demand(const TableOptions& options, int level) {
  const auto width = static_cast<float>(options.columns(level));
  return width * width * width;
}

// Added to a count, so that a price can part keys that are equally frequent.
float Jitter(uint64_t hash) { return ((hash >> 42) + 1) * 0x1p-24f; }

// A price at which the own rows take at most `bytes`, and below which they do
// not.
float ClearingPrice(const TableState& state, int64_t bytes) {
  const int levels = state.options.max_stored();
  // For each level, the price at which each key that has it gives it up, as
  // bits: floats from 0 up are in the order of theirs.
  std::vector<std::vector<uint32_t>> bids(levels + 1);
  for (int stored = 1; stored <= levels; ++stored) {
    const RowPool& pool = state.shards[0].pools[stored];
    for (int level = 1; level <= stored; ++level) {
      const float demand = Demand(state.options, level);
      const size_t before = bids[level].size();
      bids[level].resize(before + pool.end());
      for (int64_t row = 0; row < pool.end(); ++row) {  // A free row bids 0.
        const float bid = pool.counters(row).freq_acc / demand;
        std::memcpy(&bids[level][before + row], &bid, sizeof(bid));
      }
    }
  }
  // The price is found a byte at a time. `bids` keeps those that begin as it
  // does, and `above` counts the higher ones.
  std::vector<int64_t> above(levels + 1), keys(levels + 1);
  const auto fits = [&] {
    for (int level = 1; level <= levels; ++level)
      keys[level] = above[level] - (level < levels ? above[level + 1] : 0);
    return OwnBytes(state.options, keys, kFewestBits) <= bytes;
  };
  uint32_t bits = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::vector<std::array<int64_t, 256>> counts(levels + 1);
    for (int level = 1; level <= levels; ++level) {
      for (const uint32_t bid : bids[level])
        ++counts[level][bid >> shift & 255];
    }
    const auto count = [&](uint32_t digit, int sign) {
      for (int level = 1; level <= levels; ++level)
        above[level] += sign * counts[level][digit];
    };
    uint32_t digit = 255;
    for (; digit > 0; --digit) {
      count(digit, 1);
      if (fits()) continue;
      count(digit, -1);
      break;
    }
    bits |= digit << shift;
    for (std::vector<uint32_t>& each : bids) {
      size_t kept = 0;
      for (const uint32_t bid : each) {
        each[kept] = bid;
        kept += (bid >> shift & 255) == digit;
      }
      each.resize(kept);
    }
  }
  float price;
  std::memcpy(&price, &bits, sizeof(price));
  return price;
}

void Squeeze(const Executor& executor, int64_t bytes, TableState& state) {
  Budget& budget = *state.budget;
  Shard& shard = state.shards[0];
  if (budget.sketch.size() == 0) budget.sketch.Allocate(state.options.memory);
  const float price = ClearingPrice(state, bytes);
  budget.gauges.price = std::max<double>(budget.gauges.price, price);
  float demands[kMaxTableBlocks + 1];
  for (int level = 1; level <= state.options.max_stored(); ++level)
    demands[level] = Demand(state.options, level);
  const auto outbid = [&](int level, const Counters& counters) {
    return !(counters.freq_acc / demands[level] > price);
  };
  const auto loses = [&](const Cell& cell, const Counters& counters) {
    return outbid(cell.stored, counters);
  };
  ChangeKeys(shard, SelectKeys(executor, shard, loses), [&](Cell& cell) {
    const Counters& counters = shard.counters(cell);
    int level = cell.stored;
    while (level > 0 && outbid(level, counters)) --level;
    if (level > 0) return state.SetStored(cell, level);
    budget.sketch.RaiseTo(budget.HashOf(cell.key), counters.freq_acc);
    shard.Erase(cell);
    ++state.evictions;
  });
  Compact(shard);
  ++state.scans;
}

// Makes the own rows fit in `room`.
void Fit(const Executor& executor, int64_t room, TableState& state) {
  if (OwnBytes(state.options, KeysByLevel(state), kFewestBits) > room)
    Squeeze(executor, room - room / kHeadroom, state);
}

void HalveCounts(TableState& state) {
  for (const RowPool& pool : state.shards[0].pools) {
    for (int64_t row = 0; row < pool.end(); ++row)
      pool.counters(row).freq_acc /= 2;
  }
  state.budget->sketch.Halve();
  state.budget->gauges.price /= 2;
  ++state.scans;
}

void Divide(const Executor& executor, bool share, TableState& state) {
  Budget& budget = *state.budget;
  if (share == (budget.narrow.rows > 0)) return;
  if (!share) {
    budget.narrow = SharedRows();
    budget.gauges.price = 0;
    return;
  }
  const int64_t memory = state.options.memory;
  const int64_t bytes = memory - memory / kOwnShare -
                        SharedBytes(budget, kFewestBits) - 2 * sizeof(float);
  // First, so that the old rows and the new are never held together.
  Fit(executor, memory / kOwnShare, state);
  // Two rows fit a byte.
  budget.narrow = SharedRows(kNarrowBlocks, bytes / kNarrowBlocks * 2, 1,
                             state.slot_layout);
}

}  // namespace

std::vector<Cell*> Admit(const Executor& executor,
                         const SparseGradient& gradient, TableState& state) {
  Budget& budget = *state.budget;
  Shard& shard = state.shards[0];
  const int levels = state.options.max_stored();
  std::vector<double> bars(levels + 1);  // What a key must pass to leave each.
  for (int level = 0; level < levels; ++level) {
    bars[level] =
        kHysteresis * budget.gauges.price * Demand(state.options, level + 1);
  }

  std::vector<Cell*> cells(gradient.size());
  FindAllCells(executor, state, gradient.keys, cells.data());
  std::vector<Move> promotions;
  std::vector<std::pair<int64_t, float>> newcomers;  // Places and counts.
  const bool sketched = budget.sketch.size() > 0;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    if (const int64_t later = i + kPrefetchKeys; later < gradient.size()) {
      if (cells[later] != nullptr) {
        __builtin_prefetch(&shard.counters(*cells[later]));
      } else if (sketched) {
        budget.sketch.Prefetch(budget.HashOf(gradient.keys[later]));
      }
    }
    const float occurrences = gradient.counts[i];
    budget.gauges.seen += occurrences;
    budget.gauges.since_halving += occurrences;
    const int stored = cells[i] != nullptr ? cells[i]->stored : 0;
    const uint64_t hash = budget.HashOf(gradient.keys[i]);
    const float count = stored > 0
                            ? shard.counters(*cells[i]).freq_acc += occurrences
                            : (sketched ? budget.sketch.Count(hash) : 0) +
                                  occurrences + Jitter(hash);
    int level = stored;
    while (level < levels && count > bars[level]) ++level;
    if (level > stored) {
      promotions.push_back({i, level});
      if (stored == 0) newcomers.emplace_back(i, count);
    } else if (stored == 0) {
      budget.sketch.RaiseTo(hash, count);  // There is one, as there is a price.
      budget.gauges.missed += occurrences;
    }
  }

  MoveKeys(executor, gradient.keys, promotions, cells, state);
  for (const auto& [place, count] : newcomers)
    shard.counters(*cells[place]).freq_acc = count;
  return cells;
}

void FitBudget(const Executor& executor, TableState& state) {
  Fit(executor, state.options.memory - SharedBytes(*state.budget, kFewestBits),
      state);
}

void KeepBudget(const Executor& executor, TableState& state) {
  BudgetGauges& gauges = state.budget->gauges;
  const int64_t memory = state.options.memory;
  if (gauges.seen >= kWindow * memory) {
    Divide(executor, gauges.missed > kMostMissed * gauges.seen, state);
    gauges.seen = gauges.missed = 0;
  }
  if (gauges.since_halving >= kHalfLife * memory) {
    HalveCounts(state);
    gauges.since_halving = 0;
  }
  FitBudget(executor, state);
}

}  // namespace bhe
