// The distinct rows that a batch reads, and each read's place among them.
//
// Codebooks keep their order. Within a small codebook the rows ascend, and
// within a large one they come in order of first use; neither depends on the
// number of threads. Time and memory follow the batch, not the matrix.
//
//   block 0 reads rows  5 2 5      places  1 0 1
//   block 1 reads rows  9 9 8      places  3 3 2
//   rows()              2 5 8 9
#ifndef BHE_CORE_HASHED_DISTINCT_ROWS_H_
#define BHE_CORE_HASHED_DISTINCT_ROWS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/hashed/codes.h"
#include "cc/core/hashed/row_scheme.h"

namespace bhe {

class DistinctRows {
 public:
  // The place of a masked key.
  static constexpr int32_t kNowhere = -1;

  // Keys times blocks must fit in an int32.
  DistinctRows(const Executor& executor, const RowScheme& scheme,
               const Keys& keys);

  int64_t size() const { return first_place_.back(); }
  const int64_t* rows() const { return rows_.get(); }
  // [blocks, keys]: where in rows() each key's row of each block is.
  const int32_t* places() const { return places_.get(); }

  // The run of rows() that lies in the codebook of `block`.
  int64_t first_place(int block) const {
    return first_place_[block / blocks_per_codebook_];
  }
  int64_t end_place(int block) const {
    return first_place_[block / blocks_per_codebook_ + 1];
  }

 private:
  // A shared codebook counts once, and all blocks read it.
  int blocks_per_codebook_;
  std::vector<int64_t> first_place_;
  std::unique_ptr<int64_t[]> rows_;
  std::unique_ptr<int32_t[]> places_;
};

}  // namespace bhe

#endif  // BHE_CORE_HASHED_DISTINCT_ROWS_H_
