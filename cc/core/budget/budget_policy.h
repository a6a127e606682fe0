// Spends a budget of frozen bytes on the keys that occur most.
// docs/reference/adaptive.md explains the method.
//
// Such a table has one block, which every key reads whole. A key owns its first
// 1, 2, 4, ... columns, or has no row at all; its other columns are shared. Its
// count of occurrences is in its row, or else in the sketch.
#ifndef BHE_CORE_BUDGET_BUDGET_POLICY_H_
#define BHE_CORE_BUDGET_BUDGET_POLICY_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cc/core/budget/approximation.h"
#include "cc/core/budget/census.h"
#include "cc/core/budget/lessons.h"
#include "cc/core/budget/shared_rows.h"
#include "cc/core/budget/sketch.h"
#include "cc/core/table/state.h"

namespace bhe {

// The bytes that a budget may have. With the least, a few keys fit beside the
// smallest shared rows; with the most, the rows of one width fit 32 bits.
constexpr int64_t MinMemory(int64_t width) { return 256 + 16 * width; }
inline constexpr int64_t kMaxMemory = int64_t{1} << 32;

// Throws unless a table of this width can have such a budget.
void CheckMemory(int64_t memory, int64_t width);

// The widths that a key's own row can have, ascending.
std::vector<int64_t> OwnWidths(int64_t width);

struct BudgetOptions final : PolicyOptions {
  explicit BudgetOptions(int64_t memory) : memory(memory) {}
  void Check(const TableOptions& table) const override;
  std::unique_ptr<WidthPolicy> Make(
      const TableOptions& table, const InitialValues& initial) const override;

  int64_t memory;  // At the start. The policy has the present one.
};

// Snapshots hold this struct.
struct BudgetGauges {
  // A key keeps w columns while its count is above price * w^3.
  double price = 0;
  // Occurrences of keys since the counts were last halved.
  double since_halving = 0;
  // Occurrences since the division of the budget was last reviewed.
  double since_review = 0;
  // 1 if the budget is moving to narrow rows or is with them, and else 0.
  double wants_narrow = 0;
};

// Why a smaller budget was refused.
struct Overreach {
  Loss loss;
  int64_t enough;  // Nearly the least budget that would not be refused.
};

class BudgetPolicy final : public WidthPolicy {
 public:
  BudgetPolicy(int64_t memory, int64_t width, int64_t large_from,
               const InitialValues& initial);

  // The bytes of the frozen table, and the most bits a value with which it
  // fits.
  int64_t FrozenBytes(const RowStore& store, int value_bits) const;
  int FinestBits(const RowStore& store) const;
  // Of the shared rows, the sketch and the census, as they are in training.
  int64_t TrainingBytes(const SlotLayout& layout) const;

  // Narrows or evicts keys until the table fits, whatever the harm. A step that
  // ran out of memory leaves this due.
  void Fit(const Executor& executor, TableState& state);
  // Changes the budget. A larger one changes no output. Unless the caller is to
  // `retrain`, a smaller one changes nothing, and returns why, if it and all
  // shrinking since the last step would lose too much.
  std::optional<Overreach> Resize(const Executor& executor, int64_t bytes,
                                  bool retrain, TableState& state);
  // Frees bytes for keys that have no rows, and that the census knows already.
  // Returns the size class that each is to get. The shared rows have then
  // learnt what they can of the other columns.
  std::vector<uint8_t> MakeRoom(const Executor& executor,
                                const std::vector<Candidate>& newcomers,
                                TableState& state);

  // Gives back the memory that an edit has left spare. It does not throw.
  void Tidy(const Executor& executor, RowStore& store) const;

  // Class 0 is never used.
  std::vector<int64_t> SizeClasses() const override;
  void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                    float* to) const override {
    shared.Read(key, begin, end, to);
  }
  void PrefetchUnstored(int64_t key) const override { shared.Prefetch(key); }
  void SetSlotLayout(SlotLayout layout, const SlotSources& sources,
                     RowStore& store) override;
  void CopySharedSlots(const WidthPolicy& from, const SlotSources& sources,
                       const SlotLayout& layout) override;
  std::unique_ptr<SharedUpdate> PrepareSharedUpdate(const Executor& executor,
                                                    int64_t num_keys,
                                                    SlotCount before) override;
  // Also counts the keys.
  std::vector<Row> Admit(const Executor& executor,
                         const SparseGradient& gradient,
                         TableState& state) override;
  // Ages the counts, divides the budget between shared and own rows, and fits.
  void FinishStep(const Executor& executor, TableState& state) override;

  int64_t memory;
  SharedRows shared;
  Sketch sketch;  // Empty until the budget first runs out.
  Census census;
  BudgetGauges gauges;
  // What the last step made room for in each narrow codebook. Rows are split
  // only as the next step begins, since a constraint may yet change them.
  int64_t narrow_rows_due = 0;
  // The position at which the next squeeze of a range of keys begins.
  int64_t squeezed = 0;
  // That up to which counts have been halved, or 0 if they are not being.
  int64_t halved = 0;
  // Those whose narrow rows the last step changed, as it evicted them. Not
  // saved.
  std::vector<int64_t> taught_keys;

 private:
  struct Promotion {
    int64_t key;
    int from;  // The size class before.
  };

  // The sum of the counts of the keys that are too rare to get a row.
  double Background() const;
  // That of all keys but these, among which are all that have rows.
  double BackgroundBeside(const std::vector<Candidate>& candidates) const;
  // Its candidates are the keys that have rows, ascending, and the newcomers.
  Original AsOriginal(const RowStore& store,
                      const std::vector<Candidate>& newcomers,
                      bool trains_on) const;
  // Takes the budget, and the result's shared rows and size classes. The keys
  // that have rows must be the first of the candidates.
  void Adopt(const Executor& executor, int64_t bytes, const Original& original,
             Approximation& result, TableState& state);
  void Grow(int64_t bytes, const RowStore& store);
  std::optional<Overreach> Shrink(const Executor& executor, int64_t bytes,
                                  bool retrain, TableState& state);

  // Whether work that grows with the budget is spread over steps.
  bool IsLarge() const { return memory > 32 * large_from_; }
  // The bytes for own rows beside narrow codebooks of so many rows.
  int64_t Room(int64_t narrow_rows) const;
  int64_t MostNarrowRows() const;
  void ResizeNarrow(int64_t rows, const RowStore& store);
  // As far towards `rows` as the free bytes allow.
  void GrowNarrow(int64_t rows, const RowStore& store);
  bool CensusIsComplete() const;
  // Sets `wants_narrow`. Only a `complete` census can show that there is no
  // need for narrow rows.
  void ChooseHeading(bool complete);
  bool NeedsMoreNarrowRows() const;
  // As ChooseHeading, but from the counts alone, when they or the budget have
  // jumped.
  void ForetellHeading(bool complete);
  // If it is time, takes one small step along the heading. Returns the narrow
  // rows to aim at.
  int64_t Review(double harm, TableState& state);
  // Raises the price until the own rows fit beside `narrow_rows`, or until that
  // would do more than `harm`, and gives the narrow rows what it has freed.
  void Squeeze(const Executor& executor, int64_t narrow_rows, double harm,
               TableState& state);
  void UndoPromotions(const Executor& executor,
                      std::vector<NarrowLesson>& lessons, TableState& state);
  // Gives distinct keys with rows the lower class `size_class_of(i, row)`.
  // Those that get class 0 are evicted, and add to `lessons`.
  void Demote(const Executor& executor, const std::vector<int64_t>& keys,
              const std::function<int(int64_t, Row)>& size_class_of,
              std::vector<NarrowLesson>& lessons, TableState& state);
  // Of the rows and the sketch in this range. With its end come those of the
  // census, and the price.
  void ScaleCounts(const Executor& executor, float factor, KeyRange range,
                   TableState& state);
  // Tells the store what is left for its index, if training is to take no more
  // than kTrainingBytes for each byte of the budget.
  void LimitOverhead(RowStore& store) const;
  void HalveCountsIfDue(const Executor& executor, TableState& state);

  const int64_t large_from_;
  // Of all shrinking since the last step. Not saved.
  Loss lost_since_step_;
  // Of the step that is being committed.
  std::vector<Promotion> promotions_;
  double occurrences_ = 0;
  int64_t step_keys_ = 0;
  double keys_squeezed_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_BUDGET_POLICY_H_
