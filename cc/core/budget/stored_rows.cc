#include "cc/core/budget/stored_rows.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "cc/core/budget/budget_policy.h"

namespace bhe {
namespace {

const SharedRows& SharedOf(const TableState& state) {
  return state.policy_as<BudgetPolicy>()->shared;
}

// Calls `visit(values, count)` CountStoredRows times. A row that does not exist
// has a count of 0, so that a step in between shifts nothing.
template <typename Visit>
void ForEachStoredRow(const TableState& state, const int64_t* keys,
                      int64_t num_keys, const Visit& visit) {
  const SharedRows& shared = SharedOf(state);
  for (int64_t row = 0; row < shared.wide.rows; ++row)
    visit(shared.wide.row(row), shared.wide.width);
  state.store.FindEach(keys, 0, num_keys, [&](int64_t i, Row row) {
    visit(row ? row.floats() : nullptr, row ? row.columns() : 0);
    for (int c = 0; c < kNarrowCodebooks; ++c) {
      visit(shared.narrow.row(shared.NarrowRow(shared.HashOf(keys[i]), c)),
            shared.narrow.width);
    }
  });
}

}  // namespace

int64_t CountStoredRows(const TableState& state, int64_t num_keys) {
  return SharedOf(state).wide.rows + num_keys * (1 + kNarrowCodebooks);
}

void GetStoredRows(const TableState& state, const int64_t* keys,
                   int64_t num_keys, float* rows) {
  const int64_t width = state.options.width();
  ForEachStoredRow(state, keys, num_keys, [&](float* values, int64_t count) {
    rows = std::fill_n(std::copy_n(values, count, rows), width - count, 0.f);
  });
}

void SetStoredRows(const int64_t* keys, int64_t num_keys, const float* before,
                   const float* after, TableState& state) {
  int64_t at = 0;
  ForEachStoredRow(state, keys, num_keys, [&](float* values, int64_t count) {
    for (int64_t c = 0; c < count; ++c) {
      if (values[c] == before[at + c]) values[c] = after[at + c];
    }
    at += state.options.width();
  });
}

void PackOwnRows(const TableState& state, int64_t* hashes, float* values) {
  struct Entry {
    int32_t columns;
    float coldness;
    int64_t key;
    const float* values;
  };
  std::vector<Entry> entries;
  entries.reserve(state.store.size());
  state.store.ForEach([&](Row row) {
    entries.push_back({static_cast<int32_t>(row.columns()), -row.count(),
                       row.key(), row.floats()});
  });
  // The key settles ties, so that the layout of the table decides nothing.
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.columns, a.coldness, a.key) <
           std::tie(b.columns, b.coldness, b.key);
  });
  const SharedRows& shared = SharedOf(state);
  for (const Entry& entry : entries) {
    *hashes++ = static_cast<int64_t>(shared.HashOf(entry.key));
    values = std::copy_n(entry.values, entry.columns, values);
  }
}

}  // namespace bhe
