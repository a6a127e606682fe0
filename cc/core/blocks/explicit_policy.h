// Each lookup says how many blocks its keys read, and no key ever loses one.
#ifndef BHE_CORE_BLOCKS_EXPLICIT_POLICY_H_
#define BHE_CORE_BLOCKS_EXPLICIT_POLICY_H_

#include <memory>

#include "cc/core/blocks/block_policy.h"

namespace bhe {

class ExplicitPolicy final : public BlockPolicy {
 public:
  ExplicitPolicy(const BlockOptions& options, const TableOptions& table,
                 const InitialValues& initial)
      : BlockPolicy(options, table, initial, /*min_blocks=*/0, Reads::kNotes) {}

  bool ranks_keys() const override { return false; }
  // Nothing decays, so a key's frequency is its count.
  double Frequency(const Counters& counters) const override {
    return counters.speed;
  }
  void SetFrequency(double frequency, Counters& counters) const override {
    counters.freq_acc = counters.speed = static_cast<float>(frequency);
  }
  int Blocks(Row row) const override { return row ? row.size_class() : 0; }
  int BlocksToFreeze(Row row, bool) const override { return row.size_class(); }
};

struct ExplicitOptions final : BlockOptions {
  std::unique_ptr<WidthPolicy> Make(
      const TableOptions& table, const InitialValues& initial) const override {
    return std::make_unique<ExplicitPolicy>(*this, table, initial);
  }
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_EXPLICIT_POLICY_H_
