#include "cc/core/budget/warm_start.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cc/core/base/distinct_keys.h"
#include "cc/core/base/table_batch.h"
#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/price.h"

namespace bhe {
namespace {

// The least with which a key counts as one that recurs.
constexpr float kDefaultCount = 2;
// Sums of such counts stay far from overflow.
constexpr float kMostCount = 0x1p50f;
constexpr int64_t kMostKeys = (int64_t{1} << 30) - 1;

void CheckInputs(int64_t num_keys, int64_t width, const float* vectors,
                 const float* counts) {
  if (num_keys > kMostKeys)
    Refuse(num_keys, " keys are too many; pass up to ", kMostKeys, " a call");
  for (int64_t i = 0; i < num_keys * width; ++i) {
    if (!std::isfinite(vectors[i])) {
      Refuse("vectors[", i / width, "] has ", vectors[i],
             "; use finite numbers");
    }
  }
  if (counts != nullptr) CheckCounts(counts, num_keys);
}

}  // namespace

void WarmStart(const Executor& executor, const int64_t* given_keys,
               int64_t num_keys, const float* vectors,
               const float* given_counts, TableState& state) {
  const int64_t width = state.options.width();
  CheckInputs(num_keys, width, vectors, given_counts);
  if (num_keys == 0) return;
  BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
  RowStore& store = state.store;
  const std::vector<int32_t> places = LastPlaces(given_keys, num_keys);
  const auto size = static_cast<int64_t>(places.size());
  std::vector<int64_t> keys(size);
  std::vector<float> counts(size), before(size);
  for (int64_t k = 0; k < size; ++k) keys[k] = given_keys[places[k]];
  store.FindEach(keys, [&](int64_t k, Row row) {
    before[k] = row ? row.count() : 0;
    counts[k] = given_counts != nullptr ? given_counts[places[k]]
                                        : std::max(before[k], kDefaultCount);
  });

  std::vector<Candidate> newcomers(size);
  for (int64_t k = 0; k < size; ++k) {
    const uint64_t hash = budget.shared.HashOf(keys[k]);
    counts[k] = std::min(counts[k], kMostCount);
    if (counts[k] > before[k]) budget.census.Add(hash, counts[k] - before[k]);
    // Large counts need more, or it would be rounded away.
    counts[k] += Jitter(hash) * std::max(counts[k] * 0x1p-8f, 1.f);
    newcomers[k] = {keys[k], counts[k], store.num_size_classes() - 1,
                    vectors + places[k] * width};
  }
  store.Erase(keys.data(), size, [](Row) {});
  const std::vector<uint8_t> classes =
      budget.MakeRoom(executor, newcomers, state);

  std::vector<Resizing> changes;
  for (int64_t k = 0; k < size; ++k) {
    if (classes[k] > 0) {
      changes.push_back({k, classes[k]});
    } else {
      budget.sketch.RaiseTo(budget.shared.HashOf(keys[k]), counts[k]);
    }
  }
  std::vector<Row> rows(size);
  store.Resize(executor, keys, changes, nullptr, state.step, rows);
  for (const auto [k, size_class] : changes) {
    std::copy_n(newcomers[k].values, rows[k].columns(), rows[k].floats());
    rows[k].SetCount(counts[k]);
  }
  budget.Tidy(executor, store);
}

}  // namespace bhe
