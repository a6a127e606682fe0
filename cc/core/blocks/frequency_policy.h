// Keys earn blocks by their rank in frequency, and lose them at folds.
//
// A fold has the result of one pass at the end of its step, but a large table
// only sets the thresholds then, and outdates all rows. A lookup works out what
// an outdated row will become, and a commit folds the rows that it changes.
// Each step also folds a range of other rows, at a pace that follows its own
// size, so that lost blocks give their memory back.
//
// The thresholds come from a tally of all frequencies. If the steps between two
// folds visit every row anyway, they make it anew. Otherwise they decay the
// last one, which has far fewer different values than the table has keys.
#ifndef BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_
#define BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/blocks/block_policy.h"
#include "cc/core/blocks/frequency_rule.h"
#include "cc/core/blocks/recent_folds.h"

namespace bhe {

// Throws unless a table of `num_blocks` blocks can give each key `min_blocks`.
void CheckMinBlocks(int64_t min_blocks, int64_t num_blocks);

struct FrequencyOptions final : BlockOptions {
  explicit FrequencyOptions(const FrequencySettings& settings)
      : settings(settings) {}
  void Check(const TableOptions& table) const override;
  std::unique_ptr<WidthPolicy> Make(
      const TableOptions& table, const InitialValues& initial) const override;

  FrequencySettings settings;
};

class FrequencyPolicy final : public BlockPolicy {
 public:
  FrequencyPolicy(const FrequencyOptions& options, const TableOptions& table,
                  const InitialValues& initial);

  FrequencyRule& rule() { return rule_; }

  // Folds once or more with the thresholds that another table found, in one
  // pass. It removes no key. If memory runs out, all keys are folded or none.
  void ReplayFolds(const std::vector<std::vector<double>>& thresholds,
                   TableState& state);

  bool ranks_keys() const override { return true; }
  double Frequency(const Counters& counters) const override {
    return rule_.Frequency(counters);
  }
  void SetFrequency(double frequency, Counters& counters) const override {
    rule_.SetFrequency(frequency, counters);
  }
  int Blocks(Row row) const override { return BlocksRead(row); }
  int BlocksToFreeze(Row row, bool earned) const override;
  void ForgetStandings() override;
  int64_t ColumnsStored(Row row) const override;
  void CatchUp(const Executor& executor, double most_keys,
               TableState& state) override;
  void NoteErasing(Row row) override;
  void NoteUpdated(const SparseGradient& gradient, const std::vector<Row>& rows,
                   int64_t begin, int64_t end, int64_t step) override;

 private:
  int BlocksFor(const Counters& counters) const override {
    return rule_.BlocksReached(counters);
  }
  bool FoldsAfter(int64_t step) const {
    return step % rule_.settings().update_every == 0;
  }
  int Missed(Row row) const { return RowStore::Behind(row, mark_); }
  bool IsOutdated(Row row) const { return row.mark() != mark_; }
  int BlocksOfOutdated(Row row) const override;
  Standing StandingOf(Row row) const override;
  bool CatchUpRows(const Executor& executor, const std::vector<Row>& rows,
                   TableState& state) override;
  bool follows_changes() const override { return tallied_.end > 0; }
  void NoteChanges(const std::vector<Changed>& changes) override;
  void Fold(const Executor& executor, TableState& state) override;
  int64_t most_forgotten() const override { return most_forgotten_; }
  bool IsForgotten(Row row) const override;
  bool RanksAmongForgotten(Row row) const override;

  // Brings a row up to date, unless it has to be narrowed or erased for that.
  bool FoldInPlace(Row row, const RowStore& store) const;
  // Does so for the keys that FoldInPlace has left.
  void FoldByMoving(const std::vector<int64_t>& keys, TableState& state);
  void CatchUpRange(const Executor& executor, KeyRange range,
                    TableState& state);
  void NoteFolded(KeyRange range);
  void ForgetTally();
  // One of the `steps_left` steps' part of the work for the next fold.
  void PrepareFold(const Executor& executor, int64_t steps_left,
                   TableState& state);
  // The share of the table that a step may fold besides its own keys.
  double Pace(const RowStore& store) const;
  // Folds and tallies the keys up to this position.
  void Sweep(const Executor& executor, int64_t end, TableState& state);

  FrequencyRule rule_;
  RecentFolds recent_;
  // Of the keys in `tallied_`: what the next fold would make of their freq_acc,
  // if that has a rank. It lacks what is still in the tally of the last fold.
  Tally tally_, last_tally_;
  KeyRange tallied_ = {0, 0};
  // Rows are folded in a circle of positions. So many of those before the next
  // one have had their turn since the last fold.
  int64_t next_to_fold_ = 0, folded_ = kPositions;
  int64_t most_forgotten_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_
