// Spends a budget of frozen bytes on the keys that occur most. docs/adaptive.md
// explains the method.
//
// Such a table has one block, which every key reads whole. A key owns its first
// 1, 2, 4, ... columns, or has no row at all; its other columns are shared. Its
// count of occurrences is its row's freq_acc, or else in the sketch.
#ifndef BHE_CORE_BUDGET_BUDGET_POLICY_H_
#define BHE_CORE_BUDGET_BUDGET_POLICY_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/budget/shared_rows.h"
#include "cc/core/budget/sketch.h"
#include "cc/core/table/state.h"

namespace bhe {

// The bytes that a budget may have. With the least, a few keys fit beside the
// smallest shared rows; with the most, the rows of one width fit 32 bits.
constexpr int64_t MinMemory(int64_t width) { return 256 + 16 * width; }
inline constexpr int64_t kMaxMemory = int64_t{1} << 32;

// The widths that a key's own row can have, ascending.
std::vector<int64_t> OwnWidths(int64_t width);

struct BudgetOptions final : PolicyOptions {
  explicit BudgetOptions(int64_t memory) : memory(memory) {}
  void Check(const TableOptions& table) const override;
  std::unique_ptr<WidthPolicy> Make(
      const TableOptions& table, const InitialValues& initial) const override;

  int64_t memory;
};

// Snapshots hold this struct.
struct BudgetGauges {
  // A key keeps w columns while its count is above price * w^3.
  double price = 0;
  // Occurrences of keys since the counts were last halved.
  double since_halving = 0;
  // Occurrences in the open window, and those of keys that got no row.
  double seen = 0;
  double missed = 0;
};

class BudgetPolicy final : public WidthPolicy {
 public:
  BudgetPolicy(int64_t memory, int64_t width, const InitialValues& initial);

  // The bytes of the frozen table, and the most bits a value with which it
  // fits.
  int64_t FrozenBytes(const RowStore& store, int value_bits) const;
  int FinestBits(const RowStore& store) const;
  // Of the shared rows and the sketch, as they are in training.
  int64_t TrainingBytes(const SlotLayout& layout) const;

  // Narrows or evicts keys until the table fits. Each step ends with this, but
  // one that ran out of memory leaves it due.
  void Fit(const Executor& executor, TableState& state);

  // Class 0 is never used.
  std::vector<int64_t> SizeClasses() const override;
  void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                    float* to) const override {
    shared.Read(key, begin, end, to);
  }
  void PrefetchUnstored(int64_t key) const override { shared.Prefetch(key); }
  void SetSlotLayout(SlotLayout layout, const SlotSources& sources,
                     RowStore& store) override;
  void CopySharedSlots(const WidthPolicy& from,
                       const SlotSources& sources) override;
  std::unique_ptr<SharedUpdate> PrepareSharedUpdate(int64_t num_keys,
                                                    int first_slot) override;
  // Also counts the keys.
  std::vector<Row> Admit(const Executor& executor,
                         const SparseGradient& gradient,
                         TableState& state) override;
  // Ages the counts, divides the budget between shared and own rows, and fits.
  void FinishStep(const Executor& executor, TableState& state) override;

  const int64_t memory;
  SharedRows shared;
  Sketch sketch;  // Empty until the budget first runs out.
  BudgetGauges gauges;

 private:
  // Raises the price, if the own rows take more than `room`.
  void Squeeze(const Executor& executor, int64_t room, TableState& state);
  void HalveCounts(TableState& state);
  void UseNarrowRows(const Executor& executor, bool use, TableState& state);
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_BUDGET_POLICY_H_
