#include "cc/core/blocks/frequency_policy.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

namespace bhe {
namespace {

// Every row is folded within so many folds, however small the steps are.
constexpr int64_t kSlowestRound = RowStore::kMostBehind - 4;

}  // namespace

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
  const int fewest = rule_.settings().min_blocks;
  const bool reaches = rule_.settings().rule == PolicyRule::kDeepRec;
  FrequencyRule::Folded folded = recent_.FoldBlocks(row, Missed(row));
  if (reaches || (folded.stored_blocks == 0 && folded.earned_blocks > fewest))
    folded = recent_.Fold(row, Missed(row));
  if (folded.forgotten) return fewest;
  return std::max(
      {fewest, folded.earned_blocks, reaches ? BlocksFor(folded.counters) : 0});
}

int64_t FrequencyPolicy::ColumnsStored(Row row) const {
  if (!IsOutdated(row)) return row.columns();
  return recent_.FoldBlocks(row, Missed(row)).stored_blocks * block_dim();
}

Standing FrequencyPolicy::StandingOf(Row row) const {
  return {IsOutdated(row) ? rule_.Decayed(recent_.Frequency(row, Missed(row)))
                          : rule_.Decayed(row.counters()),
          row.counters().last_step};
}

bool FrequencyPolicy::IsForgotten(Row row) const {
  return most_forgotten_ > 0 && IsOutdated(row) &&
         recent_.Fold(row, Missed(row)).forgotten;
}

bool FrequencyPolicy::RanksAmongForgotten(Row row) const {
  const float bar = std::nextafter(
      static_cast<float>(rule_.settings().min_frequency), INFINITY);
  return most_forgotten_ > 0 && StandingOf(row).frequency <= rule_.Decayed(bar);
}

bool FrequencyPolicy::FoldInPlace(Row row, const RowStore& store) const {
  if (!IsOutdated(row)) return true;
  const FrequencyRule::Folded folded = recent_.Fold(row, Missed(row));
  if (folded.forgotten || folded.stored_blocks < row.size_class()) return false;
  folded.WriteTo(row);
  store.MarkUpToDate(row);
  return true;
}

// If memory runs out, a narrowed row is still outdated, and folds as before.
void FrequencyPolicy::FoldByMoving(const std::vector<int64_t>& keys,
                                   TableState& state) {
  state.store.Narrow(keys.data(), keys.size(), [&](Row row) {
    const FrequencyRule::Folded folded = recent_.Fold(row, Missed(row));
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
  const auto moves = [&](Row row) { return !FoldInPlace(row, state.store); };
  FoldByMoving(state.store.Scan(executor, moves, range), state);
  NoteFolded(range);
}

void FrequencyPolicy::NoteFolded(KeyRange range) {
  if (range.begin <= next_to_fold_ && next_to_fold_ < range.end) {
    folded_ += range.end - next_to_fold_;
    next_to_fold_ = range.end % kPositions;
  }
  if (folded_ < kPositions && range.share() < 1) return;
  has_outdated_rows_ = false;
  most_forgotten_ = 0;
}

void FrequencyPolicy::CatchUp(const Executor& executor, double most_keys,
                              TableState& state) {
  const double share = most_keys / (state.store.size() + 1);
  CatchUpRange(executor,
               share < 1 ? KeyRange::From(next_to_fold_, share) : KeyRange(),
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
  NoteFolded({0, end});
  tallied_.end = end;
}

void FrequencyPolicy::NoteChanges(const std::vector<Changed>& changes) {
  try {
    for (const Changed& each : changes) {
      if (!tallied_.Holds(each.key)) continue;
      if (rule_.Ranks(each.before.frequency))
        tally_.Add(each.before.frequency, -1);
      if (rule_.Ranks(each.after.frequency)) tally_.Add(each.after.frequency);
    }
  } catch (const std::bad_alloc&) {
    ForgetTally();
  }
}

void FrequencyPolicy::NoteErasing(Row row) {
  BlockPolicy::NoteErasing(row);
  most_forgotten_ -= IsForgotten(row);
  if (!tallied_.Holds(row.key())) return;
  const float frequency = StandingOf(row).frequency;
  try {
    if (rule_.Ranks(frequency)) tally_.Add(frequency, -1);
  } catch (const std::bad_alloc&) {
    ForgetTally();
  }
}

void FrequencyPolicy::ForgetStandings() {
  BlockPolicy::ForgetStandings();
  ForgetTally();
}

void FrequencyPolicy::ForgetTally() {
  tally_ = Tally();
  last_tally_ = Tally();
  tallied_.end = 0;
}

double FrequencyPolicy::Pace(const RowStore& store) const {
  return 2. * step_keys() / (store.size() + 1);
}

void FrequencyPolicy::PrepareFold(const Executor& executor, int64_t steps_left,
                                  TableState& state) {
  if (tallied_.end < kPositions) {
    state.scans += steps_left == 1;
    return Sweep(executor,
                 tallied_.end + (kPositions - tallied_.end) / steps_left,
                 state);
  }
  last_tally_.Drain(1. / steps_left, [&](float frequency, int64_t count) {
    const float next = rule_.Decayed(frequency);
    if (rule_.Ranks(next)) tally_.Add(next, count);
  });
  const auto even = [&](int64_t goal) { return (goal - folded_) / steps_left; };
  const int64_t paced = std::min(Pace(state.store), 1.) * kPositions;
  const int64_t goal = folded_ + std::max(even(kPositions / kSlowestRound + 1),
                                          std::min(paced, even(kPositions)));
  while (has_outdated_rows() && folded_ < goal) {
    const int64_t end = std::min(next_to_fold_ + goal - folded_, kPositions);
    CatchUpRange(executor, {next_to_fold_, end}, state);
    state.scans += end == kPositions;
  }
}

void FrequencyPolicy::Fold(const Executor& executor, TableState& state) {
  RowStore& store = state.store;
  const int64_t every = rule_.settings().update_every;
  const int64_t steps_left = every - (state.step - 1) % every;
  if (steps_left > 1 && store.size() < state.options.large_from) return;
  PrepareFold(executor, steps_left, state);
  if (steps_left > 1) return;

  FrequencyRule rule = rule_;
  rule.SetThresholds(tally_);
  recent_.Add(rule, has_outdated_rows() ? RowStore::kMostBehind : 1);
  rule_ = std::move(rule);
  mark_ = store.Outdate();
  has_outdated_rows_ = true;
  folded_ = 0;
  most_forgotten_ = store.size() - tally_.size();
  last_tally_ = std::exchange(tally_, {});
  const bool is_small = store.size() < state.options.large_from;
  if (is_small || Pace(store) * every >= 1) {
    ForgetTally();
    next_to_fold_ = 0;
  }
  // Then no key loses its last block.
  if (rule_.settings().min_blocks > 0 ||
      rule_.settings().rule == PolicyRule::kDeepRec)
    most_forgotten_ = std::min(most_forgotten_, store.KeysBySizeClass()[0]);
  state.journal.NoteFold(state.step, rule_.thresholds());
  cold_keys_.Decay(executor,
                   [&](float frequency) { return rule_.Decayed(frequency); });
  if (is_small) CatchUpRange(executor, {}, state);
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
