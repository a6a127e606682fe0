// What a table with a byte budget has besides its keys' own rows.
// docs/adaptive.md explains the method.
//
// Such a table has one block, which every key reads whole. A key's `stored` is
// a level: it owns the first 0, 1, 2, 4, ... columns. Its other columns are
// shared: the sum of two rows of `wide` and, in column 0, three of `narrow`.
#ifndef BHE_CORE_BUDGET_H_
#define BHE_CORE_BUDGET_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/hash.h"
#include "cc/core/key_filter.h"
#include "cc/core/mapped_array.h"
#include "cc/core/update_rule.h"

namespace bhe {

inline constexpr int kWideBlocks = 2, kNarrowBlocks = 3;

// Blocks of equal size, one after another. A row's slots are as in RowPool.
struct SharedRows {
  SharedRows() = default;
  // The values start at zero.
  SharedRows(int blocks, int64_t block_rows, int64_t width,
             const SlotLayout& layout)
      : block_rows(block_rows), rows(blocks * block_rows), width(width) {
    values.Resize(rows * width);
    slots = MakeSlots(layout);
  }

  MappedArray<float> MakeSlots(const SlotLayout& layout) const {
    MappedArray<float> fresh;
    const int64_t floats = width * layout.count();
    fresh.Resize(rows * floats);
    for (int64_t row = 0; row < rows; ++row)
      layout.Fill(0, width, fresh.data() + row * floats);
    return fresh;
  }
  float* row(int64_t number) const { return values.data() + number * width; }

  int64_t block_rows = 0;
  int64_t rows = 0;
  int64_t width = 0;
  MappedArray<float> values;
  MappedArray<float> slots;
};

// How often the keys without a row have occurred: a count-min sketch with
// conservative updates. It never counts too few, until it saturates.
class Sketch {
 public:
  int64_t size() const { return size_; }
  uint16_t* data() const { return counters_.data(); }
  void Allocate(int64_t size) {
    counters_.Resize(size);
    size_ = size;
  }

  void Prefetch(uint64_t hash) const {
    __builtin_prefetch(&Counter(hash, 0));
    __builtin_prefetch(&Counter(hash, 1));
  }
  float Count(uint64_t hash) const {
    return std::min(Counter(hash, 0), Counter(hash, 1));
  }
  void RaiseTo(uint64_t hash, float count) {
    const auto capped = static_cast<uint16_t>(std::min<float>(count, 0xFFFF));
    for (const int j : {0, 1})
      Counter(hash, j) = std::max(Counter(hash, j), capped);
  }
  void Halve() {
    for (int64_t i = 0; i < size_; ++i) data()[i] /= 2;
  }

 private:
  uint16_t& Counter(uint64_t hash, int j) const {
    return data()[Scale(Fmix64(hash) >> 32 * j, size_)];
  }

  MappedArray<uint16_t> counters_;
  int64_t size_ = 0;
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

struct Budget {
  // Saved tables and frozen layers depend on these three.
  uint64_t HashOf(int64_t key) const { return Hash(key, salt); }
  int64_t WideRow(uint64_t hash, int block) const {
    return block * wide.block_rows +
           (hash >> 8 * block & (wide.block_rows - 1));
  }
  int64_t NarrowRow(uint64_t hash, int block) const {
    return block * narrow.block_rows +
           Scale(Hash(hash, block + 1) >> 32, narrow.block_rows);
  }

  void Prefetch(int64_t key) const {
    for (int block = 0; narrow.rows > 0 && block < kNarrowBlocks; ++block)
      __builtin_prefetch(narrow.values.data() + NarrowRow(HashOf(key), block));
  }
  // Writes the shared values of the columns from `begin` to `end`.
  void Read(int64_t key, int64_t begin, int64_t end, float* to) const {
    const uint64_t hash = HashOf(key);
    const float* const first = wide.row(WideRow(hash, 0));
    const float* const second = wide.row(WideRow(hash, 1));
    for (int64_t c = begin; c < end; ++c) to[c] = first[c] + second[c];
    if (begin > 0 || end == 0 || narrow.rows == 0) return;
    for (int block = 0; block < kNarrowBlocks; ++block)
      to[0] += narrow.values.data()[NarrowRow(hash, block)];
  }

  uint64_t salt = 0;
  SharedRows wide;    // Its block_rows is a power of two, 256 at most.
  SharedRows narrow;  // Empty while own rows serve most occurrences.
  Sketch sketch;      // Empty until the budget first runs out.
  BudgetGauges gauges;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_H_
