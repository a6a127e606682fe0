#include "cc/core/budget_upkeep.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cc/core/frozen_size.h"
#include "cc/core/table_lookup.h"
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

void Squeeze(int64_t bytes, TableState& state) {
  Budget& budget = *state.budget;
  Shard& shard = state.shards[0];
  if (budget.sketch.size() == 0) budget.sketch.Allocate(state.options.memory);
  const float price = ClearingPrice(state, bytes);
  budget.gauges.price = std::max<double>(budget.gauges.price, price);
  // Read in the order of the rows, so that the scan of the index, which meets
  // them in no order, can pass over most keys without a cache miss.
  std::vector<std::vector<char>> safe(shard.pools.size());
  for (int level = 1; level <= state.options.max_stored(); ++level) {
    const RowPool& pool = shard.pools[level];
    const float demand = Demand(state.options, level);
    safe[level].resize(pool.end());
    for (int64_t row = 0; row < pool.end(); ++row)
      safe[level][row] = pool.counters(row).freq_acc / demand > price;
  }
  shard.index.EraseIf([&](Cell& cell) {
    if (cell.row < safe[cell.stored].size() && safe[cell.stored][cell.row])
      return false;
    const float count = shard.counters(cell).freq_acc;
    int level = cell.stored;
    while (level > 0 && !(count / Demand(state.options, level) > price))
      --level;
    if (level > 0) {
      state.SetStored(cell, level);
      return false;
    }
    budget.sketch.RaiseTo(budget.HashOf(cell.key), count);
    shard.pools[cell.stored].Free(cell.row);
    ++state.evictions;
    return true;
  });
  Compact(shard);
  ++state.scans;
}

// Makes the own rows fit in `room`.
void Fit(int64_t room, TableState& state) {
  if (OwnBytes(state.options, KeysByLevel(state), kFewestBits) > room)
    Squeeze(room - room / kHeadroom, state);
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

void Divide(bool share, TableState& state) {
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
  Fit(memory / kOwnShare, state);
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
  struct Promotion {
    int64_t place;
    int level;
    float count;
  };
  std::vector<Promotion> promotions;
  int64_t new_keys = 0;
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
      promotions.push_back({i, level, count});
      new_keys += stored == 0;
    } else if (stored == 0) {
      budget.sketch.RaiseTo(hash, count);  // There is one, as there is a price.
      budget.gauges.missed += occurrences;
    }
  }

  if (shard.index.Reserve(new_keys))
    FindAllCells(executor, state, gradient.keys, cells.data());
  for (const auto [place, level, count] : promotions) {
    if (cells[place] == nullptr) {
      cells[place] = state.Insert(gradient.keys[place], level);
      shard.counters(*cells[place]).freq_acc = count;
    } else {
      state.SetStored(*cells[place], level);
    }
  }
  return cells;
}

void KeepBudget(TableState& state) {
  BudgetGauges& gauges = state.budget->gauges;
  const int64_t memory = state.options.memory;
  if (gauges.seen >= kWindow * memory) {
    Divide(gauges.missed > kMostMissed * gauges.seen, state);
    gauges.seen = gauges.missed = 0;
  }
  if (gauges.since_halving >= kHalfLife * memory) {
    HalveCounts(state);
    gauges.since_halving = 0;
  }
  Fit(memory - SharedBytes(*state.budget, kFewestBits), state);
}

}  // namespace bhe
