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

// A squeeze scans the table, so it frees 1/kHeadroom of the own rows' bytes.
constexpr int64_t kHeadroom = 32;

}  // namespace

void BudgetPolicy::Fit(const Executor& executor, TableState& state) {
  Squeeze(executor, shared.narrow.codebook_rows, INFINITY, {}, state);
}

double BudgetPolicy::Background() const {
  return census.Occurrences(0, kHysteresis * gauges.price);
}

float BudgetPolicy::Squeeze(const Executor& executor, int64_t narrow_rows,
                            double harm, const std::vector<float>& newcomers,
                            TableState& state) {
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
  if (newcomers.empty() && OwnBytes(store) <= room) {
    grow();
    return 0;
  }
  const double background = Background();
  float price = ClearingPrice(store, room - room / kHeadroom, newcomers);
  if (harm < 1) {
    price = GentlePrice(store, price, harm,
                        census.Occurrences(1, kHysteresis * gauges.price));
  }
  if (sketch.size() == 0) sketch.Allocate(memory);
  gauges.price = std::max<double>(gauges.price, price);
  const std::vector<int64_t> too_wide = store.Scan(executor, [&](Row row) {
    return !(row.counters().freq_acc / Demand(row.columns()) > price);
  });
  std::vector<NarrowLesson> lessons;
  lessons.reserve(too_wide.size() + promotions_.size());
  store.Narrow(too_wide.data(), too_wide.size(), [&](Row row) {
    return Demote(row, ClassAt(price, row.counters().freq_acc, store), lessons,
                  state);
  });
  ++state.scans;
  UndoPromotions(lessons, state);
  store.Compact();
  // Only a step that ran out of memory can have left more than it promoted.
  if (OwnBytes(store) > Room(shared.narrow.codebook_rows)) Fit(executor, state);

  grow();
  if (shared.narrow.rows > 0 && in_step) {
    for (const NarrowLesson& each : lessons) taught_keys.push_back(each.key);
  }
  TeachNarrowRows(std::move(lessons), background, shared);
  return price;
}

// The new columns know only one step, so they are the cheapest to give up.
void BudgetPolicy::UndoPromotions(std::vector<NarrowLesson>& lessons,
                                  TableState& state) {
  RowStore& store = state.store;
  const int64_t room = Room(shared.narrow.codebook_rows);
  if (OwnBytes(store) <= room) return;
  std::vector<std::tuple<float, int64_t, int>> order;  // By price limit.
  for (const auto& [key, from] : promotions_) {
    Row row;
    store.Find(&key, 1, &row);
    for (int c = row ? row.size_class() : 0; c > from; --c) {
      order.emplace_back(row.counters().freq_acc / Demand(store.columns(c)),
                         key, c - 1);
    }
  }
  std::sort(order.begin(), order.end());
  for (const auto& [limit, key, size_class] : order) {
    if (OwnBytes(store) <= room) return;
    store.Narrow(&key, 1, [&, to = size_class](Row row) {
      return Demote(row, std::min(to, row.size_class()), lessons, state);
    });
  }
}

int BudgetPolicy::Demote(Row row, int size_class,
                         std::vector<NarrowLesson>& lessons,
                         TableState& state) {
  if (size_class > 0) return size_class;
  const float count = row.counters().freq_acc;
  sketch.RaiseTo(shared.HashOf(row.key()), std::max(count, 1.f));
  if (count > 0) lessons.push_back({row.key(), count, row.floats()[0]});
  ++state.evictions;
  return RowStore::kErased;
}

}  // namespace bhe
