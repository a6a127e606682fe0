#include "cc/core/blocks/frequency_policy.h"

#include <algorithm>
#include <utility>

namespace bhe {

void CheckMinBlocks(int64_t min_blocks, int64_t num_blocks) {
  if (min_blocks > num_blocks) {
    Refuse("min_blocks = ", min_blocks, ", but there are ", num_blocks,
           " blocks; use fewer");
  }
}

void FrequencyOptions::Check(const TableOptions& table) const {
  BlockOptions::Check(table);
  settings.Check();
  CheckMinBlocks(settings.min_blocks, table.num_blocks);
}

std::unique_ptr<WidthPolicy> FrequencyOptions::Make(
    const TableOptions& table, const InitialValues& initial) const {
  return std::make_unique<FrequencyPolicy>(*this, table, initial);
}

FrequencyPolicy::FrequencyPolicy(const FrequencyOptions& options,
                                 const TableOptions& table,
                                 const InitialValues& initial)
    : BlockPolicy(options, table, initial, options.settings.min_blocks,
                  options.settings.rule == PolicyRule::kDeepRec),
      rule_(options.settings, table.num_blocks) {}

int FrequencyPolicy::BlocksToFreeze(Row row, bool earned) const {
  const int read = BlocksRead(row);
  return earned && read > rule_.settings().min_blocks
             ? read
             : std::min(read, row.size_class());
}

void FrequencyPolicy::NoteUpdated(const Row* rows, const float* occurrences,
                                  int64_t count, int64_t step) const {
  BlockPolicy::NoteUpdated(rows, occurrences, count, step);
  if (FoldsAfter(step)) return;
  // Every key of a step has a row, since this policy counts them all.
  for (int64_t i = 0; i < count; ++i) rule_.Promote(rows[i]);
}

void FrequencyPolicy::FinishStep(const Executor& executor, TableState& state) {
  if (FoldsAfter(state.step)) Fold(executor, state);
  BlockPolicy::FinishStep(executor, state);
}

void FrequencyPolicy::Fold(const Executor& executor, TableState& state) {
  ++state.scans;
  RowStore& store = state.store;
  // One to spare, so that a frequency can be written before it is judged.
  std::vector<float> frequencies(store.size() + 1);
  size_t listed = 0;
  // A free row's zeros stay zeros, and are not listed.
  store.ForEachCounters([&](int, Counters* counters, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const bool ranked = rule_.Decay(counters[i]);
      frequencies[listed] = counters[i].freq_acc;
      listed += ranked;
    }
  });
  frequencies.resize(listed);
  rule_.SetThresholds(std::move(frequencies));
  state.journal.NoteFold(state.step, rule_.thresholds());

  const std::vector<int64_t> too_wide = store.Scan(
      executor, [&](Row row) { return rule_.Regrade(row) < row.size_class(); });
  store.Narrow(too_wide.data(), too_wide.size(),
               [&](Row row) { return BlocksRead(row); });
  if (store.KeysBySizeClass()[0] > 0) {
    const std::vector<int64_t> faded = store.Scan(executor, [&](Row row) {
      return row.size_class() == 0 &&
             row.counters().freq_acc <= rule_.settings().min_frequency;
    });
    state.Erase(faded.data(), faded.size());
  }
  store.Compact();
}

void FrequencyPolicy::ReplayFolds(
    const std::vector<std::vector<double>>& thresholds, TableState& state) {
  std::vector<FrequencyRule> folds(thresholds.size(), rule_);
  for (size_t f = 0; f < folds.size(); ++f)
    folds[f].Restore(rule_.folds() + 1 + f, thresholds[f]);
  state.store.NarrowAll([&](Row row) {
    int blocks = row.size_class();
    for (const FrequencyRule& fold : folds) {
      fold.Decay(row.counters());
      blocks = std::min(blocks, fold.Regrade(row));
    }
    return blocks;
  });
  rule_ = std::move(folds.back());
  state.store.Compact();
  ++state.scans;
}

}  // namespace bhe
