// What the policies of a dynamic table share. A key stores its first few whole
// blocks, so its size class is their number. It stores a block from the first
// update of that block on, and until then reads initial values.
#ifndef BHE_CORE_BLOCKS_BLOCK_POLICY_H_
#define BHE_CORE_BLOCKS_BLOCK_POLICY_H_

#include <cstdint>
#include <vector>

#include "cc/core/blocks/cold_keys.h"
#include "cc/core/blocks/eviction.h"
#include "cc/core/blocks/oldest_steps.h"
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

  // To change the counters of distinct keys, call these three in turn. Threads
  // may call the second at once. Only the first can throw.
  std::vector<Row> FindToChange(const Executor& executor,
                                const std::vector<int64_t>& keys,
                                TableState& state);
  template <typename Body>
  BHE_INLINE void Change(int64_t i, Row row, const Body& body) {
    if (changes_.empty()) return body(row.counters());
    changes_[i].before = StandingOf(row);
    body(row.counters());
    changes_[i].after = StandingOf(row);
    changes_[i].key = row.key();
    changes_[i].exists = true;
  }
  void FinishChanges();
  // After counters have changed in any other way.
  virtual void ForgetStandings() {
    cold_keys_.Clear();
    oldest_steps_.clear();
  }

  // Evicts all that have expired, and then those beyond max_keys.
  void Evict(const Executor& executor, TableState& state);

  std::vector<int64_t> SizeClasses() const final;
  void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                    float* to) const final {
    initial_.Read(key, begin, end, to);
  }
  std::vector<Row> Admit(const Executor& executor,
                         const SparseGradient& gradient,
                         TableState& state) final;
  void NoteErasing(Row row) override;
  void NoteUpdated(const SparseGradient& gradient, const std::vector<Row>& rows,
                   int64_t begin, int64_t end, int64_t step) override;
  void FinishStep(const Executor& executor, TableState& state) final;

 protected:
  struct Changed {
    int64_t key;
    Standing before, after;
    bool existed, exists;
  };

  BlockPolicy(const BlockOptions& options, const TableOptions& table,
              const InitialValues& initial, int min_blocks, Reads reads)
      : WidthPolicy(min_blocks, reads),
        cold_keys_(table.large_from),
        eviction_(options.eviction),
        block_dim_(table.block_dim),
        num_blocks_(table.num_blocks),
        initial_(initial) {}

  int64_t block_dim() const { return block_dim_; }
  // The distinct keys of the latest step.
  int64_t step_keys() const { return step_keys_; }

  // The hooks of a policy that folds.

  // A row may be outdated.
  virtual Standing StandingOf(Row row) const {
    return {0, row.counters().last_step};
  }
  // Brings these rows up to date. Returns whether any has moved or gone.
  virtual bool CatchUpRows(const Executor&, const std::vector<Row>&,
                           TableState&) {
    return false;
  }
  // Whether it needs to hear of changes. The second must not throw.
  virtual bool follows_changes() const { return false; }
  virtual void NoteChanges(const std::vector<Changed>&) {}
  virtual void Fold(const Executor&, TableState&) {}
  // At most so many outdated rows are of keys that the fold has forgotten.
  virtual int64_t most_forgotten() const { return 0; }
  // Whether the row is such a one, and whether its key could rank below one.
  virtual bool IsForgotten(Row) const { return false; }
  virtual bool RanksAmongForgotten(Row) const { return false; }

  ColdKeys cold_keys_;

 private:
  // These are in eviction.cc.
  bool HasExpired(Row row, const TableState& state) const;
  void EvictExpired(const Executor& executor, TableState& state);
  void EvictExpiredOfPart(const Executor& executor, int64_t part,
                          TableState& state);
  void EvictExpiredIfDue(const Executor& executor, TableState& state);
  void EvictColdest(const Executor& executor, TableState& state);

  // Of the change under way. The first is empty if nothing needs it.
  std::vector<Changed> changes_;
  int64_t step_keys_ = 0, new_keys_ = 0;
  // One for each part of a large table whose keys expire.
  std::vector<OldestSteps> oldest_steps_;

  const EvictionOptions eviction_;
  const int64_t block_dim_, num_blocks_;
  const InitialValues& initial_;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_BLOCK_POLICY_H_
