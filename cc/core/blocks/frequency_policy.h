// Keys earn blocks by their rank in frequency, and lose them at folds.
#ifndef BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_
#define BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/blocks/block_policy.h"
#include "cc/core/blocks/frequency_rule.h"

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
  void NoteUpdated(const Row* rows, const float* occurrences, int64_t count,
                   int64_t step) const override;
  void FinishStep(const Executor& executor, TableState& state) override;

 private:
  int BlocksFor(const Counters& counters) const override {
    return rule_.BlocksReached(counters);
  }
  bool FoldsAfter(int64_t step) const {
    return step % rule_.settings().update_every == 0;
  }
  void Fold(const Executor& executor, TableState& state);

  FrequencyRule rule_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_FREQUENCY_POLICY_H_
