// The part of BlockPolicy that evicts.
#include "cc/core/blocks/eviction.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cc/core/blocks/block_policy.h"

namespace bhe {
namespace {

constexpr int64_t kNever = EvictionOptions::kNever;

}  // namespace

bool BlockPolicy::HasExpired(Row row, const TableState& state) const {
  const auto outlived = [&](int64_t steps) {
    return steps != kNever && state.Idle(row.counters()) > steps;
  };
  if (outlived(eviction_.steps_to_live)) return true;
  if (!outlived(eviction_.steps_to_live_l2reg)) return false;
  float values[kMaxTableWidth];
  state.Read(row.key(), row, row.columns(), values);
  double squares = 0;
  for (int64_t c = 0; c < row.columns(); ++c)
    squares += double{values[c]} * values[c];
  return squares / 2 < eviction_.l2reg_theta;
}

void BlockPolicy::EvictExpired(const Executor& executor, TableState& state) {
  if (!eviction_.expires()) return;
  CatchUp(executor, INFINITY, state);
  const std::vector<int64_t> keys = state.store.Scan(
      executor, [&](Row row) { return HasExpired(row, state); });
  state.Erase(keys.data(), keys.size());
  state.evictions += keys.size();
  ++state.scans;
}

void BlockPolicy::EvictExpiredOfPart(const Executor& executor, int64_t part,
                                     TableState& state) {
  oldest_steps_.resize(kStepsBetweenExpiry);
  OldestSteps& oldest = oldest_steps_[part];
  // As unsigned, kNever is the longest life.
  const int64_t shortest = std::min<uint64_t>(eviction_.steps_to_live,
                                              eviction_.steps_to_live_l2reg);
  const std::vector<KeyRange> due = oldest.TakeDue(
      KeyRange::Part(part, kStepsBetweenExpiry),
      state.store.size() / kStepsBetweenExpiry, state.step, shortest);
  const auto find = [&] {
    return Join(state.store.Collect<Row>(
        executor, due, [](Row row, auto& rows) { rows.push_back(row); }));
  };
  std::vector<Row> rows = find();
  if (CatchUpRows(executor, rows, state)) rows = find();
  std::vector<int64_t> keys;
  for (const Row row : rows) {
    HasExpired(row, state)
        ? keys.push_back(row.key())
        : oldest.Note(row.key(), row.counters().last_step, state.step);
  }
  state.Erase(keys.data(), keys.size());
  state.evictions += keys.size();
  state.scans += part == 0;
}

void BlockPolicy::EvictExpiredIfDue(const Executor& executor,
                                    TableState& state) {
  if (!eviction_.expires()) return;
  // Forgotten keys must not count, or a save in between would change the run.
  if (const int64_t spare = state.store.size() - kExpiryInParts;
      spare >= 0 && spare < most_forgotten())
    CatchUp(executor, INFINITY, state);
  const int64_t turn = state.step % kStepsBetweenExpiry;
  if (state.store.size() >= kExpiryInParts) {
    EvictExpiredOfPart(executor, turn, state);
  } else if (turn == 0) {
    EvictExpired(executor, state);
  }
}

void BlockPolicy::EvictColdest(const Executor& executor, TableState& state) {
  const int64_t limit = eviction_.max_keys;
  RowStore& store = state.store;
  if (limit == kNever) return;
  if (store.size() <= limit / 2) return cold_keys_.Clear();
  // A large table starts to look for cold keys a while before it is full.
  if (!cold_keys_.active() &&
      store.size() <=
          limit - (limit >= state.options.large_from ? limit / 8 : 0))
    return;
  const auto standing_of = [this](Row row) { return StandingOf(row); };
  const int64_t room = limit - store.size();
  const double share = room > 0 ? 1. * new_keys_ / (room + new_keys_) : 1;
  state.scans +=
      cold_keys_.Prepare(executor, store, state.step, share, standing_of);

  while (store.size() > limit) {
    const std::vector<Warmth> coldest =
        cold_keys_.Take(executor, store, store.size() - limit, standing_of);
    std::vector<int64_t> keys(coldest.size());
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = coldest[i].key;
    // Forgotten keys go first anyway, unless a key that counts is as cold.
    bool in_doubt = false;
    store.FindEachCounters(
        keys.data(), 0, most_forgotten() > 0 ? keys.size() : 0,
        [&](int64_t, Row row) {
          in_doubt |= RanksAmongForgotten(row) && !IsForgotten(row);
        });
    if (in_doubt) {
      CatchUp(executor, INFINITY, state);
      cold_keys_.Clear();
      return EvictColdest(executor, state);
    }
    store.Erase(keys.data(), keys.size(), [&](Row row) {
      state.evictions += !IsForgotten(row);
      state.NoteErasing(row);
    });
  }
}

void BlockPolicy::Evict(const Executor& executor, TableState& state) {
  try {
    CatchUp(executor, INFINITY, state);
    EvictExpired(executor, state);
    EvictColdest(executor, state);
  } catch (...) {
    ForgetStandings();
    throw;
  }
  state.store.Compact(executor);
  state.journal.Trim(state.store.size());
}

}  // namespace bhe
