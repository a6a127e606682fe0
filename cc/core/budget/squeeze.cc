// The part of BudgetPolicy that takes columns from keys, to make the table fit.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/price.h"

namespace bhe {
namespace {

// A squeeze of part of the keys takes so many that it need not free more than
// 1/kDeepest of their bytes.
constexpr double kDeepest = 8;

}  // namespace

void BudgetPolicy::Fit(const Executor& executor, TableState& state) {
  Squeeze(executor, shared.narrow.codebook_rows, INFINITY, state);
}

double BudgetPolicy::Background() const {
  return census.Occurrences(0, kHysteresis * gauges.price);
}

void BudgetPolicy::Squeeze(const Executor& executor, int64_t narrow_rows,
                           double harm, TableState& state) {
  RowStore& store = state.store;
  const int64_t room = Room(narrow_rows);
  const bool in_step = harm != INFINITY;
  const auto grow = [&] {
    if (narrow_rows == shared.narrow.codebook_rows) return;
    if (in_step && shared.narrow.rows > 0) {
      narrow_rows_due = narrow_rows;
    } else {
      GrowNarrow(narrow_rows, store);
    }
  };
  if (OwnBytes(store) <= room) return grow();
  const double background = Background();
  // In a step, a large table squeezes only the range of keys whose turn it is.
  const int64_t bytes = OwnBytes(store);
  double share = std::max(
      KeysToVisit(state.options.large_from, step_keys_) / (store.size() + 1),
      kDeepest * (bytes - room) / (bytes + 1));
  if (!in_step || share > 0.5) share = 1;
  const KeyRange range =
      share < 1 ? KeyRange::From(squeezed, share) : KeyRange();
  const auto list = [&](KeyRange part) {
    return store.Collect<Holder>(executor, part, [](Row row, auto& results) {
      results.push_back({row.key(), row.count(), row.size_class()});
    });
  };
  Parts<Holder> holders = list(range);
  const KeyRange wrapped{
      0, static_cast<int64_t>((share - range.share()) * kPositions)};
  for (auto& part : list(wrapped)) holders.push_back(std::move(part));
  keys_squeezed_ = SizeOf(holders);
  const int64_t goal_of_part = share * (room - room / kHeadroom);
  std::vector<int64_t> others = store.KeysBySizeClass();
  const int threads =
      executor.ThreadsFor(1. * SizeOf(holders) * 2 * kCostPerRow);
  const auto count_part = [&](int64_t p, std::vector<int64_t>& counts) {
    counts.resize(others.size());
    for (const Holder& each : holders[p]) ++counts[each.size_class];
  };
  for (const auto& counts :
       executor.InParts<int64_t>(holders.size(), threads, count_part)) {
    for (size_t c = 0; c < others.size(); ++c) others[c] -= counts[c];
  }
  const int64_t goal =
      std::min(room, OwnBytes(store, others, kFewestBits) + goal_of_part);

  float price = ClearingPrice(executor, store, holders, others, goal);
  if (harm < 1) {
    price = GentlePrice(executor, store, holders, share, price, harm,
                        census.Occurrences(1, kHysteresis * gauges.price),
                        census.gauges.total);
  }
  if (sketch.size() == 0) sketch.Allocate(memory);
  gauges.price = std::max<double>(gauges.price, price);
  const auto select = [&](int64_t p, std::vector<int64_t>& keys) {
    for (const auto [key, count, size_class] : holders[p]) {
      if (!(count / Demand(store.columns(size_class)) > price))
        keys.push_back(key);
    }
  };
  std::vector<NarrowLesson> lessons;
  Demote(
      executor,
      Join(executor.InParts<int64_t>(holders.size(), threads, select)),
      [&](int64_t, Row row) { return ClassAt(price, row.count(), store); },
      lessons, state);
  squeezed = wrapped.end > 0 ? wrapped.end : range.end % kPositions;
  state.scans += range.end == kPositions;
  UndoPromotions(executor, lessons, state);
  if (!in_step) store.Compact(executor);
  // Only a step that ran out of memory can have left more than it promoted.
  if (OwnBytes(store) > Room(shared.narrow.codebook_rows)) Fit(executor, state);

  grow();
  if (shared.narrow.rows > 0 && in_step) {
    for (const NarrowLesson& each : lessons) taught_keys.push_back(each.key);
  }
  TeachNarrowRows(executor, std::move(lessons), background, shared);
}

// The new columns know only one step, so they are the cheapest to give up.
void BudgetPolicy::UndoPromotions(const Executor& executor,
                                  std::vector<NarrowLesson>& lessons,
                                  TableState& state) {
  RowStore& store = state.store;
  const int64_t room = Room(shared.narrow.codebook_rows);
  if (OwnBytes(store) <= room) return;
  std::vector<int64_t> keys;
  for (const Promotion& each : promotions_) keys.push_back(each.key);
  const std::vector<Row> rows = store.Find(executor, keys);
  // By price limit, and then by key, with a key's widest class first.
  using Loss = std::tuple<float, int64_t, int, int64_t>;
  std::vector<Loss> order = executor.Collect<Loss>(
      keys.size(), kCostPerFind, [&](int64_t i, auto& losses) {
        for (int c = rows[i] ? rows[i].size_class() : 0;
             c > promotions_[i].from; --c)
          losses.emplace_back(rows[i].count() / Demand(store.columns(c)),
                              keys[i], -c, i);
      });
  std::sort(order.begin(), order.end());
  keys.clear();
  std::vector<int64_t> sizes = store.KeysBySizeClass(), places(rows.size(), -1);
  std::vector<int> classes;
  for (const auto& [limit, key, minus_class, i] : order) {
    if (OwnBytes(store, sizes, kFewestBits) <= room) break;
    --sizes[-minus_class];
    ++sizes[-minus_class - 1];
    if (places[i] < 0) {
      places[i] = keys.size();
      keys.push_back(key);
      classes.emplace_back();
    }
    classes[places[i]] = -minus_class - 1;
  }
  Demote(
      executor, keys, [&](int64_t i, Row) { return classes[i]; }, lessons,
      state);
}

void BudgetPolicy::Demote(const Executor& executor,
                          const std::vector<int64_t>& keys,
                          const std::function<int(int64_t, Row)>& size_class_of,
                          std::vector<NarrowLesson>& lessons,
                          TableState& state) {
  constexpr int64_t kAhead = 8;
  const int64_t count = keys.size();
  std::vector<Row> rows = state.store.Find(executor, keys);
  std::vector<int> classes(count);
  const std::vector<Resizing> narrowed = executor.Collect<Resizing>(
      count, kCostPerFind, [&](int64_t i, auto& changes) {
        if (i + kAhead < count) rows[i + kAhead].PrefetchCounters();
        classes[i] = size_class_of(i, rows[i]);
        if (classes[i] > 0) changes.push_back({i, classes[i]});
      });
  state.store.Resize(executor, keys, narrowed, nullptr, state.step, rows);

  std::vector<int64_t> evicted;
  for (int64_t i = 0; i < count; ++i) {
    if (classes[i] == 0) evicted.push_back(keys[i]);
  }
  const auto note = [&](int64_t i, std::vector<NarrowLesson>& results) {
    if (const int64_t later = i + kAhead;
        later < count && classes[later] == 0) {
      rows[later].PrefetchValues();
      sketch.Prefetch(shared.HashOf(keys[later]));
    }
    if (classes[i] > 0) return;
    const float weight = rows[i].count();
    sketch.RaiseTo(shared.HashOf(keys[i]), std::max(weight, 1.f));
    if (weight > 0) results.push_back({keys[i], weight, rows[i].floats()[0]});
  };
  const auto fresh = executor.Collect<NarrowLesson>(
      count, 2. * kCostPerFind * evicted.size() / (count + 1), note);
  lessons.insert(lessons.end(), fresh.begin(), fresh.end());
  state.store.Erase(evicted.data(), evicted.size(), [](Row) {});
  state.evictions += evicted.size();
}

}  // namespace bhe
