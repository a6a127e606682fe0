// The part of BudgetPolicy that makes room by hand: for another budget, or for
// a warm start.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/price.h"

namespace bhe {
namespace {

// Turns of bisection in the search for a budget that would not be refused.
constexpr int kSearchTurns = 7;
// Merging wide rows moves every key that reads them. Where that would get a
// budget refused, it may keep so many times its usual number of them.
constexpr int64_t kMoreWideRows = 8;

}  // namespace

Original BudgetPolicy::AsOriginal(const RowStore& store,
                                  const std::vector<Candidate>& newcomers,
                                  bool trains_on) const {
  std::vector<Candidate> candidates;
  candidates.reserve(store.size() + newcomers.size());
  store.ForEach([&](Row row) {
    candidates.push_back(
        {row.key(), row.count(), row.size_class(), row.floats()});
  });
  std::sort(candidates.begin(), candidates.end(),
            [](const auto& a, const auto& b) { return a.key < b.key; });
  candidates.insert(candidates.end(), newcomers.begin(), newcomers.end());
  const double background = BackgroundBeside(candidates);
  return {store, shared, std::move(candidates), background, trains_on};
}

// After an edit, the price alone does not tell which keys have no row.
double BudgetPolicy::BackgroundBeside(
    const std::vector<Candidate>& candidates) const {
  if (sketch.size() == 0) return 0;  // No key has ever gone without.
  double listed = 0, cheap = 0;
  for (const Candidate& each : candidates) {
    listed += each.count;
    if (each.count <= kHysteresis * gauges.price) cheap += each.count;
  }
  // A census that began after the rows cannot say, so assume as much again.
  if (census.gauges.total <= listed / 2) return listed + 1;
  return std::max({census.gauges.total - listed, Background() - cheap, 0.});
}

void BudgetPolicy::Adopt(const Executor& executor, int64_t bytes,
                         const Original& original, Approximation& result,
                         TableState& state) {
  RowStore& store = state.store;
  std::vector<int64_t> keys;
  std::vector<uint8_t> classes;
  Parts<Holder> holders(1);
  bool drops = false;
  for (size_t k = 0; k < original.candidates.size(); ++k) {
    const auto& [key, count, size_class, values] = original.candidates[k];
    holders[0].push_back({key, count, size_class});
    if (result.size_classes[k] == size_class) continue;
    drops = true;
    if (static_cast<int64_t>(k) >= store.size()) continue;
    keys.push_back(key);
    classes.push_back(result.size_classes[k]);
  }
  // Training goes on from the price that it would have reached itself.
  const float price = ClearingPrice(
      executor, store, holders, std::vector<int64_t>(store.num_size_classes()),
      bytes - SharedBytes(result.shared, kFewestBits));
  holders = {};
  if (sketch.size() > 0 ? bytes != memory : drops)
    sketch = sketch.Resized(bytes);
  std::vector<NarrowLesson> learnt_already;
  Demote(
      executor, keys, [&](int64_t i, Row) { return classes[i]; },
      learnt_already, state);
  shared = std::move(result.shared);
  memory = bytes;
  if (drops) gauges.price = std::max<double>(gauges.price, price);
}

std::vector<uint8_t> BudgetPolicy::MakeRoom(
    const Executor& executor, const std::vector<Candidate>& newcomers,
    TableState& state) {
  const RowStore& store = state.store;
  ForetellHeading(/*complete=*/false);
  std::vector<int64_t> keys = store.KeysBySizeClass();
  keys.back() += newcomers.size();
  if (OwnBytes(store, keys, kFewestBits) <= Room(shared.narrow.codebook_rows))
    return std::vector<uint8_t>(newcomers.size(), keys.size() - 1);

  const Original original = AsOriginal(store, newcomers, /*trains_on=*/true);
  Approximation result = Approximate(
      executor, original, memory, shared.wide.codebook_rows, /*redivide=*/true);
  std::vector<uint8_t> classes(result.size_classes.end() - newcomers.size(),
                               result.size_classes.end());
  Adopt(executor, memory, original, result, state);
  return classes;
}

void BudgetPolicy::Grow(int64_t bytes, const RowStore& store) {
  const int64_t width = shared.wide.width, before = shared.wide.codebook_rows;
  // More wide rows may take only bytes that are new.
  int64_t wide_rows = std::max(WideRowsFor(bytes, width), before);
  if ((wide_rows - before) * width > bytes - memory) wide_rows = before;
  SharedMatrix wide = shared.WideWith(wide_rows, store.slot_layout());
  sketch = sketch.Resized(sketch.size() > 0 ? bytes : 0);
  shared.wide = std::move(wide);
  memory = bytes;
  gauges.price = 0;
}

std::optional<Overreach> BudgetPolicy::Shrink(const Executor& executor,
                                              int64_t bytes, bool retrain,
                                              TableState& state) {
  const Original original = AsOriginal(state.store, {}, retrain);
  const auto wide_rows = [&](int64_t budget) {
    return std::min(WideRowsFor(budget, shared.wide.width),
                    shared.wide.codebook_rows);
  };
  const auto within = [&](int64_t budget, int64_t rows, bool redivide) {
    Approximation result =
        Approximate(executor, original, budget, rows, redivide);
    result.loss = result.loss + lost_since_step_;
    return result;
  };
  Approximation result = within(bytes, wide_rows(bytes), /*redivide=*/true);
  if (const int64_t more = wide_rows(kMoreWideRows * bytes);
      !retrain && result.loss.TooMuch() && more > wide_rows(bytes)) {
    Approximation other = within(bytes, more, /*redivide=*/true);
    if (other.loss.Severity() < result.loss.Severity())
      result = std::move(other);
  }
  if (retrain || !result.loss.TooMuch()) {
    Adopt(executor, bytes, original, result, state);
    lost_since_step_ = result.loss;
    return std::nullopt;
  }
  Overreach overreach{std::exchange(result, {}).loss, memory};
  for (int turn = 0; turn < kSearchTurns; ++turn) {
    const auto middle =
        static_cast<int64_t>(std::sqrt(1. * bytes * overreach.enough));
    // A call with that budget tries this layout too, among others.
    const Loss loss =
        within(middle, wide_rows(kMoreWideRows * middle), /*redivide=*/false)
            .loss;
    (loss.TooMuch() ? bytes : overreach.enough) = middle;
  }
  return overreach;
}

std::optional<Overreach> BudgetPolicy::Resize(const Executor& executor,
                                              int64_t bytes, bool retrain,
                                              TableState& state) {
  CheckMemory(bytes, shared.wide.width);
  if (bytes != memory) {
    const bool complete = CensusIsComplete();
    Census fresh(bytes);
    if (bytes > memory) {
      Grow(bytes, state.store);
    } else if (auto overreach = Shrink(executor, bytes, retrain, state)) {
      return overreach;
    }
    ForetellHeading(complete);
    // A census with too few cells for this budget cannot be refined.
    if (fresh.sample.cells().size() > census.sample.cells().size())
      census = std::move(fresh);
  }
  Tidy(executor, state.store);
  return std::nullopt;
}

}  // namespace bhe
