#include "cc/core/hashed/distinct_rows.h"

#include <algorithm>
#include <limits>

#include "cc/core/base/hash.h"

namespace bhe {
namespace {

constexpr int32_t kNowhere = DistinctRows::kNowhere;

// A codebook of up to this many rows for each read is small: a scan of all its
// rows is cheaper than probing.
constexpr int64_t kSmallRowsPerRead = 4;

// Gathers one codebook's distinct rows. Each read first gets a label, which
// Finish turns into a place once the earlier codebooks' sizes are known. Only
// the constructor allocates, since the rest runs in tasks, which must not
// throw.
class RowSet {
 public:
  RowSet(int64_t first_row, int64_t num_rows, int64_t reads)
      : first_row_(first_row),
        small_(num_rows <= kSmallRowsPerRead * reads &&
               num_rows <= std::numeric_limits<int32_t>::max()) {
    if (small_) {
      num_cells_ = num_rows;
    } else {
      while (num_cells_ < 3 * reads) num_cells_ *= 2;
    }
    cells_.reset(new int32_t[num_cells_ + 1]);
    rows_.reset(new int64_t[std::min(num_rows, reads) + 1]);
  }

  int32_t size() const { return size_; }

  void Start() { std::fill_n(cells_.get(), num_cells_ + 1, kNowhere); }

  void Add(const int64_t* rows, int64_t count, int32_t* labels) {
    small_ ? Mark(rows, count, labels) : Insert(rows, count, labels);
  }

  // Ends the adding; size() holds from here on.
  void Count() {
    if (!small_) return;
    int32_t* const cells = this->cells();
    int32_t size = 0;
    for (int64_t cell = 0; cell < num_cells_; ++cell) {
      const bool used = cells[cell] != kNowhere;
      rows_[size] = first_row_ + cell;
      cells[cell] = size;
      size += used;
    }
    size_ = size;
  }

  void Finish(int32_t first_place, int32_t* labels, int64_t count,
              int64_t* all_rows) {
    std::copy_n(rows_.get(), size_, all_rows + first_place);
    int32_t* const cells = this->cells();
    if (small_) {
      cells[kNowhere] = kNowhere - first_place;
      for (int64_t i = 0; i < count; ++i) {
        labels[i] = first_place + cells[labels[i]];
      }
    } else {
      for (int64_t i = 0; i < count; ++i) {
        labels[i] += labels[i] == kNowhere ? 0 : first_place;
      }
    }
  }

 private:
  // The cell at kNowhere takes the marks of masked keys, which saves a branch.
  int32_t* cells() { return cells_.get() - kNowhere; }

  // In a small codebook each row has a cell, whose index is the label.
  void Mark(const int64_t* rows, int64_t count, int32_t* labels) {
    const auto first_row = static_cast<uint32_t>(first_row_);
    for (int64_t i = 0; i < count; ++i) {
      const auto index = static_cast<uint32_t>(rows[i]) - first_row;
      labels[i] = index | static_cast<uint32_t>(rows[i] >> 63);
    }
    int32_t* const cells = this->cells();
    for (int64_t i = 0; i < count; ++i) cells[labels[i]] = 0;
  }

  // In a large one the cells are probed linearly, and hold the labels, which
  // are positions in rows_.
  void Insert(const int64_t* rows, int64_t count, int32_t* labels) {
    int32_t* const cells = this->cells();
    const uint64_t cell_mask = num_cells_ - 1;
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(cells + (Fmix64(rows[i]) & cell_mask));
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = rows[i];
      if (row == kMaskedRow) {
        labels[i] = kNowhere;
        continue;
      }
      uint64_t cell = Fmix64(row) & cell_mask;
      while (cells[cell] != kNowhere && rows_[cells[cell]] != row) {
        cell = (cell + 1) & cell_mask;
      }
      if (cells[cell] == kNowhere) {
        rows_[size_] = row;
        cells[cell] = size_++;
      }
      labels[i] = cells[cell];
    }
  }

  int64_t first_row_;
  bool small_;
  int32_t size_ = 0;
  int64_t num_cells_ = 1;
  std::unique_ptr<int32_t[]> cells_;
  std::unique_ptr<int64_t[]> rows_;
};

}  // namespace

DistinctRows::DistinctRows(const Executor& executor, const RowScheme& scheme,
                           const Keys& keys)
    : blocks_per_codebook_(scheme.shared_table() ? scheme.num_blocks() : 1),
      first_place_(1),
      places_(new int32_t[keys.count * scheme.num_blocks()]) {
  const int codebooks = scheme.num_blocks() / blocks_per_codebook_;
  const int64_t reads = keys.count * blocks_per_codebook_;
  std::vector<RowSet> sets;
  for (int t = 0; t < codebooks; ++t) {
    sets.emplace_back(scheme.first_row(t), scheme.matrix_rows(t), reads);
  }

  // A thread takes adjacent codebooks together, and so hashes each key once.
  const int groups = std::min(
      codebooks, executor.ThreadsFor(1.0 * kCostPerRow * reads * codebooks));
  executor.Run(groups, groups, [&](int64_t group) {
    const int first = static_cast<int>(group * codebooks / groups);
    const int end = static_cast<int>((group + 1) * codebooks / groups);
    const int first_block = first * blocks_per_codebook_;
    const int end_block = end * blocks_per_codebook_;
    for (int t = first; t < end; ++t) sets[t].Start();
    int64_t rows[kChunkRows];
    const int64_t step = ChunkKeys(end_block - first_block);
    for (int64_t begin = 0; begin < keys.count; begin += step) {
      const int64_t count = std::min(step, keys.count - begin);
      ComputeRows(executor.isa(), scheme, keys, begin, count, first_block,
                  end_block, rows);
      for (int block = first_block; block < end_block; ++block) {
        sets[block / blocks_per_codebook_].Add(
            rows + (block - first_block) * count, count,
            places_.get() + block * keys.count + begin);
      }
    }
    for (int t = first; t < end; ++t) sets[t].Count();
  });

  for (const RowSet& set : sets) first_place_.push_back(size() + set.size());
  rows_.reset(new int64_t[size()]);
  executor.Run(codebooks, groups, [&](int64_t t) {
    sets[t].Finish(static_cast<int32_t>(first_place_[t]),
                   places_.get() + t * reads, reads, rows_.get());
  });
}

}  // namespace bhe
