#include "cc/core/blocks/frequency_policy.h"

#include <algorithm>
#include <cmath>
#include <new>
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
                  options.settings.rule == PolicyRule::kDeepRec
                      ? Reads::kNotesAndCounters
                      : Reads::kNotes),
      rule_(options.settings, table.num_blocks) {}

int FrequencyPolicy::BlocksToFreeze(Row row, bool earned) const {
  const int read = BlocksRead(row);
  return earned && read > rule_.settings().min_blocks
             ? read
             : std::min(read, row.size_class());
}

void FrequencyPolicy::NoteUpdated(const SparseGradient& gradient,
                                  const std::vector<Row>& rows, int64_t begin,
                                  int64_t end, int64_t step) {
  BlockPolicy::NoteUpdated(gradient, rows, begin, end, step);
  if (FoldsAfter(step)) return;
  // Every key of a step has a row, since this policy counts them all.
  for (int64_t i = begin; i < end; ++i) rule_.Promote(rows[i]);
}

int FrequencyPolicy::BlocksOfOutdated(Row row) const {
  const FrequencyRule::Folded folded = rule_.Fold(row);
  const int fewest = rule_.settings().min_blocks;
  if (folded.forgotten) return fewest;
  const bool reaches = rule_.settings().rule == PolicyRule::kDeepRec;
  return std::max(
      {fewest, folded.earned_blocks, reaches ? BlocksFor(folded.counters) : 0});
}

int64_t FrequencyPolicy::ColumnsStored(Row row) const {
  return IsOutdated(row) ? rule_.Fold(row).stored_blocks * block_dim()
                         : row.columns();
}

Standing FrequencyPolicy::StandingOf(Row row) const {
  const float next = rule_.Decayed(row.counters());
  return {IsOutdated(row) ? rule_.Decayed({next, 0, 0}) : next,
          row.counters().last_step};
}

bool FrequencyPolicy::IsForgotten(Row row) const {
  return most_forgotten_ > 0 && IsOutdated(row) && rule_.Fold(row).forgotten;
}

bool FrequencyPolicy::RanksAmongForgotten(Row row) const {
  const float bar = std::nextafter(
      static_cast<float>(rule_.settings().min_frequency), INFINITY);
  return most_forgotten_ > 0 &&
         StandingOf(row).frequency <= rule_.Decayed({bar, 0, 0});
}

bool FrequencyPolicy::FoldInPlace(Row row, const RowStore& store) const {
  if (!IsOutdated(row)) return true;
  const FrequencyRule::Folded folded = rule_.Fold(row);
  if (folded.forgotten || folded.stored_blocks < row.size_class()) return false;
  folded.WriteTo(row);
  store.MarkUpToDate(row);
  return true;
}

// If memory runs out, a narrowed row is still outdated, and folds as before.
void FrequencyPolicy::FoldByMoving(const std::vector<int64_t>& keys,
                                   TableState& state) {
  state.store.Narrow(keys.data(), keys.size(), [&](Row row) {
    const FrequencyRule::Folded folded = rule_.Fold(row);
    if (!folded.forgotten) return folded.stored_blocks;
    state.NoteErasing(row);
    return RowStore::kErased;
  });
  state.store.FindEach(keys, [&](int64_t, Row row) {
    if (row) FoldInPlace(row, state.store);
  });
}

bool FrequencyPolicy::CatchUpRows(const Executor& executor,
                                  const std::vector<Row>& rows,
                                  TableState& state) {
  if (!has_outdated_rows()) return false;
  constexpr int64_t kAhead = 8;
  const int64_t count = rows.size();
  // In two passes, so that only the outdated rows' counters are asked for.
  const std::vector<Row> outdated = executor.Collect<Row>(
      count, kCostPerFind / 2, [&](int64_t i, auto& results) {
        if (i + kAhead < count) rows[i + kAhead].PrefetchKey();
        if (rows[i] && IsOutdated(rows[i])) results.push_back(rows[i]);
      });
  const int64_t size = outdated.size();
  const std::vector<int64_t> moving =
      executor.Collect<int64_t>(size, kCostPerFind, [&](int64_t i, auto& keys) {
        if (i + kAhead < size) outdated[i + kAhead].PrefetchCounters();
        if (!FoldInPlace(outdated[i], state.store))
          keys.push_back(outdated[i].key());
      });
  const int64_t before = state.store.size();
  FoldByMoving(moving, state);
  return state.store.size() != before;
}

void FrequencyPolicy::CatchUpRange(const Executor& executor, KeyRange range,
                                   TableState& state) {
  if (!has_outdated_rows()) return;
  range.begin = std::max(range.begin, folded_);
  const auto moves = [&](Row row) { return !FoldInPlace(row, state.store); };
  FoldByMoving(state.store.Scan(executor, moves, range), state);
  NoteFolded(range);
}

void FrequencyPolicy::NoteFolded(KeyRange range) {
  if (range.begin <= folded_) folded_ = std::max(folded_, range.end);
  if (folded_ == kPositions) outdated_mark_ = most_forgotten_ = 0;
}

void FrequencyPolicy::CatchUp(const Executor& executor, double most_keys,
                              TableState& state) {
  CatchUpRange(executor,
               KeyRange::From(folded_, most_keys / (state.store.size() + 1)),
               state);
}

void FrequencyPolicy::Sweep(const Executor& executor, int64_t end,
                            TableState& state) {
  struct Seen {
    int64_t key;
    float frequency;
    bool moves;
  };
  const KeyRange range{tallied_.end, end};
  const Parts<Seen> parts =
      state.store.Collect<Seen>(executor, range, [&](Row row, auto& results) {
        const bool moves = !FoldInPlace(row, state.store);
        results.push_back({row.key(), StandingOf(row).frequency, moves});
      });
  std::vector<int64_t> moving;
  for (const std::vector<Seen>& part : parts) {
    for (const Seen& each : part) {
      if (each.moves) moving.push_back(each.key);
      // A key that the fold forgets has no rank.
      if (rule_.Ranks(each.frequency)) tally_.Add(each.frequency);
    }
  }
  FoldByMoving(moving, state);
  NoteFolded(range);
  tallied_.end = end;
}

void FrequencyPolicy::NoteChanges(const std::vector<Changed>& changes) {
  try {
    for (const Changed& each : changes) {
      if (!tallied_.Holds(each.key)) continue;
      if (rule_.Ranks(each.before.frequency))
        tally_.Remove(each.before.frequency);
      if (rule_.Ranks(each.after.frequency)) tally_.Add(each.after.frequency);
    }
  } catch (const std::bad_alloc&) {
    ForgetStandings();
  }
}

void FrequencyPolicy::NoteErasing(Row row) {
  BlockPolicy::NoteErasing(row);
  most_forgotten_ -= IsForgotten(row);
  const float frequency = rule_.Decayed(row.counters());
  if (tallied_.Holds(row.key()) && rule_.Ranks(frequency))
    tally_.Remove(frequency);
}

void FrequencyPolicy::ForgetStandings() {
  BlockPolicy::ForgetStandings();
  tally_ = Tally();
  tallied_.end = 0;
}

void FrequencyPolicy::Fold(const Executor& executor, TableState& state) {
  RowStore& store = state.store;
  const int64_t every = rule_.settings().update_every;
  const int64_t steps_left = every - (state.step - 1) % every;
  if (steps_left > 1 && store.size() < state.options.large_from) return;
  Sweep(executor, tallied_.end + (kPositions - tallied_.end) / steps_left,
        state);
  if (steps_left > 1) return;

  ++state.scans;
  rule_.SetThresholds(tally_);
  outdated_mark_ = store.Outdate();
  folded_ = 0;
  most_forgotten_ = store.size() - tally_.size();
  tally_ = Tally();
  tallied_.end = 0;
  // Then no key loses its last block.
  if (rule_.settings().min_blocks > 0 ||
      rule_.settings().rule == PolicyRule::kDeepRec)
    most_forgotten_ = std::min(most_forgotten_, store.KeysBySizeClass()[0]);
  state.journal.NoteFold(state.step, rule_.thresholds());
  cold_keys_.Decay(executor, [&](float frequency) {
    return rule_.Decayed({frequency, 0, 0});
  });
  if (store.size() < state.options.large_from)
    CatchUpRange(executor, {}, state);
}

void FrequencyPolicy::ReplayFolds(
    const std::vector<std::vector<double>>& thresholds, TableState& state) {
  std::vector<FrequencyRule> folds(thresholds.size(), rule_);
  for (size_t f = 0; f < folds.size(); ++f)
    folds[f].Restore(rule_.folds() + 1 + f, thresholds[f]);
  state.store.NarrowAll([&](Row row) {
    int blocks = row.size_class();
    for (const FrequencyRule& fold : folds) {
      const FrequencyRule::Folded folded = fold.Fold(row);
      folded.WriteTo(row);
      blocks = std::min(blocks, folded.stored_blocks);
    }
    return blocks;
  });
  rule_ = std::move(folds.back());
  state.store.Compact(Executor());
  ++state.scans;
}

}  // namespace bhe
