#include "cc/core/blocks/eviction.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "cc/core/blocks/block_policy.h"

namespace bhe {
namespace {

constexpr int64_t kNever = EvictionOptions::kNever;

// From this max_keys on, a scan at every step would dominate the step, so a
// full table makes room for 1/kHeadroom of its keys at once.
constexpr int64_t kLargeTable = 1 << 16;
constexpr int64_t kHeadroom = 32;

template <typename Doomed>
void EvictIf(const Executor& executor, TableState& state,
             const Doomed& doomed) {
  ++state.scans;
  const std::vector<int64_t> keys = state.store.Scan(executor, doomed);
  state.Erase(keys.data(), keys.size());
  state.evictions += keys.size();
  state.store.Compact();
}

void EvictExpired(const Executor& executor, const EvictionOptions& options,
                  TableState& state) {
  if (options.steps_to_live == kNever && options.steps_to_live_l2reg == kNever)
    return;
  EvictIf(executor, state, [&](Row row) {
    const auto outlived = [&](int64_t steps) {
      return steps != kNever && state.Idle(row.counters()) > steps;
    };
    if (outlived(options.steps_to_live)) return true;
    if (!outlived(options.steps_to_live_l2reg)) return false;
    float values[kMaxTableWidth];
    state.Read(row.key(), row, row.columns(), values);
    double squares = 0;
    for (int64_t c = 0; c < row.columns(); ++c)
      squares += double{values[c]} * values[c];
    return squares / 2 < options.l2reg_theta;
  });
}

void EvictColdest(const Executor& executor, const BlockPolicy& policy,
                  TableState& state) {
  const int64_t limit = policy.eviction().max_keys;
  if (limit == kNever || state.store.size() <= limit) return;
  const bool by_frequency = policy.ranks_keys();
  // The key settles ties, so that the layout of the table decides nothing.
  using Warmth = std::tuple<float, uint32_t, int64_t>;
  const auto warmth = [&](Row row) {
    const Counters& counters = row.counters();
    return Warmth(by_frequency ? policy.Frequency(counters) : 0,
                  ~state.Idle(counters), row.key());
  };
  std::vector<Warmth> all;
  all.reserve(state.store.size());
  state.store.Scan(Executor(), [&](Row row) {
    all.push_back(warmth(row));
    return false;
  });
  const auto last =
      all.end() - 1 - (limit - (limit >= kLargeTable ? limit / kHeadroom : 0));
  std::nth_element(all.begin(), last, all.end());
  EvictIf(executor, state, [&](Row row) { return warmth(row) <= *last; });
}

}  // namespace

void EvictKeys(const Executor& executor, bool expiry_due, TableState& state) {
  const BlockPolicy& policy = *state.policy_as<BlockPolicy>();
  if (expiry_due) EvictExpired(executor, policy.eviction(), state);
  EvictColdest(executor, policy, state);
  state.journal.Trim(state.store.size());
}

}  // namespace bhe
