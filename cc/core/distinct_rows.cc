#include "cc/core/distinct_rows.h"

#include <algorithm>

#include "cc/core/hash.h"

namespace bhe {
namespace {

// A table of up to this many rows for each read gets one cell for each row:
// clearing them all is cheaper than probing.
constexpr int64_t kDirectRowsPerRead = 16;

}  // namespace

DistinctRows::DistinctRows(const Executor& executor, const RowScheme& scheme,
                           const Keys& keys)
    : num_keys_(keys.count),
      blocks_per_table_(scheme.shared_table() ? scheme.num_blocks() : 1),
      tables_(scheme.num_blocks() / blocks_per_table_),
      first_place_(tables_.size() + 1),
      places_(new int32_t[keys.count * scheme.num_blocks()]) {
  // All memory is taken here, since a task must not throw.
  const int64_t reads = keys.count * blocks_per_table_;
  for (int t = 0; t < num_tables(); ++t) {
    Table& table = tables_[t];
    const int64_t rows = scheme.table_rows(t);
    const int64_t cells = rows <= kDirectRowsPerRead * reads ? rows : 4 * reads;
    while (table.num_cells < cells) table.num_cells *= 2;
    table.cells.reset(new int32_t[table.num_cells]);
    table.rows.reset(new int64_t[std::min(rows, reads) + 1]);
  }
  const double cost = 2.0 * kCostPerRow * reads * num_tables();
  executor.Run(num_tables(), executor.ThreadsFor(cost), [&](int64_t t) {
    Number(executor.isa(), scheme, keys, static_cast<int>(t));
  });
  for (int t = 0; t < num_tables(); ++t) {
    first_place_[t + 1] = first_place_[t] + tables_[t].size;
  }
}

void DistinctRows::Number(Isa isa, const RowScheme& scheme, const Keys& keys,
                          int t) {
  Table& table = tables_[t];
  int32_t* const cells = table.cells.get();
  int64_t* const distinct = table.rows.get();
  const uint64_t cell_mask = table.num_cells - 1;
  std::fill_n(cells, table.num_cells, kNowhere);
  int32_t size = 0;

  int64_t rows[kMaxChunk];
  WithConstant(scheme.table_rows(t) <= table.num_cells, [&](auto direct) {
    for (int block = t; block < t + blocks_per_table_; ++block) {
      for (int64_t begin = 0; begin < keys.count; begin += kMaxChunk) {
        const int64_t count = std::min(kMaxChunk, keys.count - begin);
        ComputeRows(isa, scheme, keys, begin, count, block, block + 1, rows);
        int32_t* const places = places_.get() + block * num_keys_ + begin;
        for (int64_t i = 0; i < count; ++i) {
          const int64_t row = rows[i];
          if (row == kMaskedRow) {
            places[i] = kNowhere;
            continue;
          }
          // A table's rows are consecutive, so in a direct map none collide.
          uint64_t cell = (direct ? row : Fmix64(row)) & cell_mask;
          while (!direct && cells[cell] != kNowhere &&
                 distinct[cells[cell]] != row) {
            cell = (cell + 1) & cell_mask;
          }
          if (cells[cell] == kNowhere) {
            distinct[size] = row;
            cells[cell] = size++;
          }
          places[i] = cells[cell];
        }
      }
    }
  });
  table.size = size;
}

void DistinctRows::CopyRows(int64_t* to) const {
  for (const Table& table : tables_) {
    to = std::copy_n(table.rows.get(), table.size, to);
  }
}

}  // namespace bhe
