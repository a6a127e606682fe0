// Reading a batch for another device: each distinct key once, and only the
// blocks that some occurrence of it reads. A lookup with RowScheme::OfSpans
// turns that into what LookupInTable gives.
//
//   keys     7 9 7     distinct  7 9     packed  7.0 7.1 9.0
//   blocks   1 1 2     blocks    2 1     spans   (0, 1) (2, 1) (0, 2)
//                      counts    2 1
#ifndef BHE_CORE_TABLE_GATHER_H_
#define BHE_CORE_TABLE_GATHER_H_

#include <cstdint>
#include <vector>

#include "cc/core/base/distinct_keys.h"
#include "cc/core/base/executor.h"
#include "cc/core/base/table_batch.h"
#include "cc/core/table/state.h"

namespace bhe {

// The span of a masked key.
inline constexpr int64_t kMaskedSpan = -1;

// Call the methods in this order, with no change to the table from Find to
// Pack.
class Gather {
 public:
  // `batch` must have passed CheckBatch, and outlive this.
  explicit Gather(const TableBatch& batch);

  // The number of distinct keys.
  int64_t size() const { return static_cast<int64_t>(distinct_.size()); }

  // Returns the number of packed blocks.
  int64_t Find(const Executor& executor, const TableState& state);

  // Fills `packed`, which is [blocks, block_dim].
  void Pack(const Executor& executor, const TableState& state,
            float* packed) const;

  // Fills one span for each key, and the rest for each distinct key.
  void Describe(int64_t* spans, int64_t* keys, int64_t* blocks,
                float* counts) const;

 private:
  // An occurrence of an unmasked key.
  struct Term {
    static constexpr float count = 1;
    int64_t key;
    int32_t blocks;
    int32_t place;
  };

  const TableBatch& batch_;
  std::vector<Term> terms_;
  std::vector<Distinct> distinct_;
  // For each distinct key.
  std::vector<Row> rows_;
  std::vector<int64_t> first_block_;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_GATHER_H_
