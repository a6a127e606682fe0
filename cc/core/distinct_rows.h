// The distinct rows that a batch reads, numbered in order of first use.
//
// Each table is numbered by one thread, so the order does not depend on the
// number of threads. Time and memory follow the batch, not the table.
//
//   block 0 reads rows  5 2 5      places  0 1 0
//   block 1 reads rows  9 9 8      places  0 0 1, after first_place(1) = 2
//   rows()              5 2 9 8
#ifndef BHE_CORE_DISTINCT_ROWS_H_
#define BHE_CORE_DISTINCT_ROWS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/executor.h"
#include "cc/core/keys.h"
#include "cc/core/row_scheme.h"

namespace bhe {

class DistinctRows {
 public:
  // The place of a masked key.
  static constexpr int32_t kNowhere = -1;

  // Keys times blocks must fit in an int32.
  DistinctRows(const Executor& executor, const RowScheme& scheme,
               const Keys& keys);

  int64_t size() const { return first_place_.back(); }
  // Writes the size() distinct rows.
  void CopyRows(int64_t* to) const;

  // A shared table counts once, and all blocks read it.
  int num_tables() const { return static_cast<int>(tables_.size()); }
  int blocks_per_table() const { return blocks_per_table_; }
  // Where the rows of `table` start among all; takes num_tables() too.
  int64_t first_place(int table) const { return first_place_[table]; }

  // For each key, the place of the row that it reads in `block`, counted from
  // the first place of that block's table.
  const int32_t* places(int block) const {
    return places_.get() + block * num_keys_;
  }
  // The row at each place of the table of `block`.
  const int64_t* rows(int block) const {
    return tables_[block / blocks_per_table_].rows.get();
  }

 private:
  struct Table {
    std::unique_ptr<int64_t[]> rows;
    int32_t size = 0;
    // From row to place, by linear probing; a power of two of cells.
    std::unique_ptr<int32_t[]> cells;
    int64_t num_cells = 1;
  };

  void Number(Isa isa, const RowScheme& scheme, const Keys& keys, int table);

  int64_t num_keys_;
  int blocks_per_table_;
  std::vector<Table> tables_;
  std::vector<int64_t> first_place_;
  std::unique_ptr<int32_t[]> places_;
};

}  // namespace bhe

#endif  // BHE_CORE_DISTINCT_ROWS_H_
