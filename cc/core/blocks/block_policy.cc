#include "cc/core/blocks/block_policy.h"

namespace bhe {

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

std::vector<Row> BlockPolicy::Admit(const Executor& executor,
                                    const SparseGradient& gradient,
                                    TableState& state) {
  std::vector<Row> rows = state.store.Find(executor, gradient.keys);
  const bool counts_all = ranks_keys();
  std::vector<Resizing> changes;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    const int blocks = gradient.blocks[i];
    if (rows[i] ? rows[i].size_class() < blocks : blocks > 0 || counts_all)
      changes.push_back({i, blocks});
  }
  state.store.Resize(executor, gradient.keys, changes, this, state.step, rows);
  return rows;
}

void BlockPolicy::NoteUpdated(const Row* rows, const float* occurrences,
                              int64_t count, int64_t step) const {
  for (int64_t i = 0; i < count; ++i) {
    if (!rows[i]) continue;
    Counters& counters = rows[i].counters();
    counters.speed += occurrences[i];
    counters.last_step = static_cast<uint32_t>(step);
  }
}

void BlockPolicy::FinishStep(const Executor& executor, TableState& state) {
  EvictKeys(executor, state.step % kStepsBetweenExpiry == 0, state);
}

}  // namespace bhe
