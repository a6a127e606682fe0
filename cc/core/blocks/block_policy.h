// What the policies of a dynamic table share. A key stores its first few whole
// blocks, so its size class is their number. It stores a block from the first
// update of that block on, and until then reads initial values.
#ifndef BHE_CORE_BLOCKS_BLOCK_POLICY_H_
#define BHE_CORE_BLOCKS_BLOCK_POLICY_H_

#include <cstdint>
#include <vector>

#include "cc/core/blocks/eviction.h"
#include "cc/core/table/state.h"

namespace bhe {

struct BlockOptions : PolicyOptions {
  void Check(const TableOptions& table) const override;

  EvictionOptions eviction;
};

class BlockPolicy : public WidthPolicy {
 public:
  const EvictionOptions& eviction() const { return eviction_; }

  // Whether frequencies decide anything. Then a key is counted even if it
  // stores no block, and the rarest keys are evicted first.
  virtual bool ranks_keys() const = 0;
  virtual double Frequency(const Counters& counters) const = 0;
  virtual void SetFrequency(double frequency, Counters& counters) const = 0;
  // The width of a key, which may have no row, as users are told it.
  virtual int Blocks(Row row) const = 0;
  // The blocks that a frozen table needs of a key: those that it stores and a
  // lookup can read. With `earned`, also those that only this key reads as
  // initial values.
  virtual int BlocksToFreeze(Row row, bool earned) const = 0;

  std::vector<int64_t> SizeClasses() const final;
  void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                    float* to) const final {
    initial_.Read(key, begin, end, to);
  }
  std::vector<Row> Admit(const Executor& executor,
                         const SparseGradient& gradient,
                         TableState& state) final;
  void NoteUpdated(const Row* rows, const float* occurrences, int64_t count,
                   int64_t step) const override;
  void FinishStep(const Executor& executor, TableState& state) override;

 protected:
  BlockPolicy(const BlockOptions& options, const TableOptions& table,
              const InitialValues& initial, int min_blocks, bool reads_counters)
      : WidthPolicy(min_blocks, reads_counters),
        eviction_(options.eviction),
        block_dim_(table.block_dim),
        num_blocks_(table.num_blocks),
        initial_(initial) {}

 private:
  const EvictionOptions eviction_;
  const int64_t block_dim_, num_blocks_;
  const InitialValues& initial_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_BLOCK_POLICY_H_
