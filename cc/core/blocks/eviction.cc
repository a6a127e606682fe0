// The part of BlockPolicy that evicts.
#include "cc/core/blocks/eviction.h"

#include <algorithm>
#include <vector>

#include "cc/core/blocks/block_policy.h"

namespace bhe {
namespace {

constexpr int64_t kNever = EvictionOptions::kNever;

}  // namespace

void BlockPolicy::EvictExpired(const Executor& executor, KeyRange range,
                               TableState& state) {
  if (!eviction_.expires()) return;
  CatchUpRange(executor, range, state);
  const auto expired = [&](Row row) {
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
  };
  const std::vector<int64_t> keys = state.store.Scan(executor, expired, range);
  state.Erase(keys.data(), keys.size());
  state.evictions += keys.size();
  state.scans += range.begin == 0;
}

void BlockPolicy::EvictExpiredIfDue(const Executor& executor,
                                    TableState& state) {
  if (!eviction_.expires()) return;
  // Forgotten keys must not count, or a save in between would change the run.
  if (const int64_t spare = state.store.size() - kExpiryInParts;
      spare >= 0 && spare < most_forgotten())
    CatchUpRange(executor, {}, state);
  const int64_t turn = state.step % kStepsBetweenExpiry;
  if (state.store.size() >= kExpiryInParts) {
    EvictExpired(executor, KeyRange::Part(turn, kStepsBetweenExpiry), state);
  } else if (turn == 0) {
    EvictExpired(executor, {}, state);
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
      CatchUpRange(executor, {}, state);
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
    CatchUpRange(executor, {}, state);
    EvictExpired(executor, {}, state);
    EvictColdest(executor, state);
  } catch (...) {
    ForgetStandings();
    throw;
  }
  state.store.Compact(executor);
  state.journal.Trim(state.store.size());
}

}  // namespace bhe
