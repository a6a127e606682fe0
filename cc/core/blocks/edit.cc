#include "cc/core/blocks/edit.h"

#include <cmath>
#include <vector>

#include "cc/core/base/distinct_keys.h"
#include "cc/core/blocks/block_policy.h"

namespace bhe {
namespace {

constexpr int64_t kPrefetchKeys = 16;

}  // namespace

void Upsert(const Executor& executor, const TableBatch& batch,
            const float* values, const float* frequencies, TableState& state) {
  for (int64_t i = 0; frequencies != nullptr && i < batch.keys.count; ++i) {
    if (!(frequencies[i] >= 0) || std::isinf(frequencies[i])) {
      Refuse("frequencies[", i, "] = ", frequencies[i],
             " is impossible; use finite numbers from 0 up");
    }
  }
  state.journal.Open(state.step);
  const TableOptions& options = state.options;
  BlockPolicy& policy = *state.policy_as<BlockPolicy>();
  const bool ranked = policy.ranks_keys();
  std::vector<int64_t> keys, removed;
  std::vector<int32_t> places = LastPlaces(batch.keys.values, batch.keys.count);
  keys.reserve(places.size());
  for (const int32_t i : places) {
    const bool kept = ranked || batch.blocks_at(i) > 0;
    if (kept) places[keys.size()] = i;
    (kept ? keys : removed).push_back(batch.keys.values[i]);
  }
  std::vector<Row> rows = policy.FindToChange(executor, keys, state);
  std::vector<Resizing> changes;
  changes.reserve(keys.size());
  for (int64_t k = 0; k < static_cast<int64_t>(keys.size()); ++k) {
    const int blocks = batch.blocks_at(places[k]);
    if (!rows[k] || rows[k].size_class() != blocks)
      changes.push_back({k, blocks});
  }
  state.store.Resize(executor, keys, changes, nullptr, state.step, rows);

  const double cost = 4 * options.width() + kCostPerFind;
  executor.ForRanges(keys.size(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      if (k + kPrefetchKeys < end) rows[k + kPrefetchKeys].PrefetchKey();
      const Row row = rows[k];
      EncodeValues(options.value_type, values + places[k] * options.width(),
                   row.columns(), row.values());
      row.earned_blocks() = ranked ? row.size_class() : 0;
      row.warm_start() = ranked;
      policy.Change(k, row, [&](Counters& counters) {
        counters.last_step = static_cast<uint32_t>(state.step);
        if (frequencies != nullptr)
          policy.SetFrequency(frequencies[places[k]], counters);
      });
    }
  });
  policy.FinishChanges();
  ++state.edits;
  state.journal.NoteUpsert(state.step);
  state.Erase(removed.data(), removed.size());
  state.journal.Trim(state.store.size());
}

void Remove(const int64_t* keys, int64_t count, TableState& state) {
  ++state.edits;
  state.Erase(keys, count);
  state.journal.Trim(state.store.size());
}

void Evict(const Executor& executor, TableState& state) {
  ++state.edits;
  state.policy_as<BlockPolicy>()->Evict(executor, state);
}

}  // namespace bhe
