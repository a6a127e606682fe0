#include "cc/core/blocks/block_policy.h"

namespace bhe {

static_assert(kMaxTableBlocks < RowStore::kMaxSizeClasses);

void BlockOptions::Check(const TableOptions&) const {
  if (eviction.max_keys != EvictionOptions::kNever && eviction.max_keys < 1)
    Refuse("max_keys = ", eviction.max_keys, " is impossible; use 1 or more");
}

std::vector<int64_t> BlockPolicy::SizeClasses() const {
  std::vector<int64_t> columns;
  for (int64_t blocks = 0; blocks <= num_blocks_; ++blocks)
    columns.push_back(blocks * block_dim_);
  return columns;
}

std::vector<Row> BlockPolicy::FindToChange(const Executor& executor,
                                           const std::vector<int64_t>& keys,
                                           TableState& state) {
  std::vector<Row> rows = state.store.Find(executor, keys);
  if (CatchUpRows(executor, rows, state))
    rows = state.store.Find(executor, keys);
  changes_.assign(cold_keys_.active() || follows_changes() ? keys.size() : 0,
                  {});
  for (size_t i = 0; i < changes_.size(); ++i)
    changes_[i].existed = bool(rows[i]);
  return rows;
}

void BlockPolicy::FinishChanges() {
  NoteChanges(changes_);
  for (size_t i = 0; cold_keys_.active() && i < changes_.size(); ++i) {
    const Changed& each = changes_[i];
    if (each.existed) cold_keys_.NoteLeaving(each.key, each.before);
    if (each.exists) cold_keys_.NoteComing(each.key, each.after);
  }
  changes_ = std::vector<Changed>();
}

void BlockPolicy::NoteErasing(Row row) {
  if (cold_keys_.active()) cold_keys_.NoteLeaving(row.key(), StandingOf(row));
}

std::vector<Row> BlockPolicy::Admit(const Executor& executor,
                                    const SparseGradient& gradient,
                                    TableState& state) {
  std::vector<Row> rows = FindToChange(executor, gradient.keys, state);
  const bool counts_all = ranks_keys();
  const std::vector<Resizing> changes = executor.Collect<Resizing>(
      gradient.size(), kCostPerFind / 2, [&](int64_t i, auto& results) {
        if (i + 16 < gradient.size()) rows[i + 16].PrefetchKey();
        const int blocks = gradient.blocks[i];
        if (rows[i] ? rows[i].size_class() < blocks : blocks > 0 || counts_all)
          results.push_back({i, blocks});
      });
  const int64_t before = state.store.size();
  state.store.Resize(executor, gradient.keys, changes, this, state.step, rows);
  step_keys_ = gradient.size();
  new_keys_ = state.store.size() - before;
  return rows;
}

void BlockPolicy::NoteUpdated(const SparseGradient& gradient,
                              const std::vector<Row>& rows, int64_t begin,
                              int64_t end, int64_t step) {
  for (int64_t i = begin; i < end; ++i) {
    if (!rows[i]) continue;
    Change(i, rows[i], [&](Counters& counters) {
      counters.speed += gradient.counts[i];
      counters.last_step = static_cast<uint32_t>(step);
    });
  }
}

void BlockPolicy::FinishStep(const Executor& executor, TableState& state) {
  FinishChanges();
  try {
    Fold(executor, state);
    EvictExpiredIfDue(executor, state);
    EvictColdest(executor, state);
  } catch (...) {
    ForgetStandings();
    throw;
  }
  state.store.Compact(executor,
                      KeysToVisit(state.options.large_from, step_keys_));
  state.journal.Trim(state.store.size());
}

}  // namespace bhe
