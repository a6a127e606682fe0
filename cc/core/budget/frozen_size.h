// The bytes that a table with a budget takes once frozen. The weights that
// tensorflow_bhe/_readers/packed_adaptive_layout.py lists must add up to the
// same.
#ifndef BHE_CORE_BUDGET_FROZEN_SIZE_H_
#define BHE_CORE_BUDGET_FROZEN_SIZE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/budget/key_filter.h"
#include "cc/core/budget/shared_rows.h"
#include "cc/core/store/row_store.h"

namespace bhe {

// The budget holds at the last. Room to spare goes to an earlier one.
inline constexpr int kValueBits[] = {32, 8, 4};
inline constexpr int kFewestBits = 4;

// Stock ops read own rows in blocks of at most so many columns.
inline constexpr int64_t kBlockColumns = 8;

// A false match costs a narrow key's column, or a wide key's whole row.
constexpr int TagBits(int value_bits, int64_t width) {
  if (value_bits > 8) return 32;
  return value_bits == kFewestBits && width == 1 ? 8 : 16;
}

// Of an even number of rows. Integers come with an offset and a step.
constexpr int64_t MatrixBytes(int64_t rows, int64_t width, int value_bits) {
  if (rows == 0) return 0;
  return rows * width * value_bits / 8 +
         (value_bits <= 8 ? 2 * sizeof(float) : 0);
}

// The rows of each wide codebook. All take at most 1/200 of a budget, or are 2.
constexpr int64_t WideRowsFor(int64_t memory, int64_t width) {
  int64_t rows = 128;
  // Two codebooks of half-byte values.
  while (rows > 2 && rows * width > memory / 200) rows /= 2;
  return rows;
}

// The rows that each narrow codebook can have in so many bytes. Two rows fit a
// byte, so their number is even.
constexpr int64_t NarrowRowsIn(int64_t bytes) {
  return std::max<int64_t>(bytes - 2 * int64_t{sizeof(float)}, 0) /
         kNarrowCodebooks * 2;
}

// The rows that each narrow codebook can have in a budget, beside the seed and
// the wide rows. Own rows keep 1/16 of the budget.
constexpr int64_t MostNarrowRows(int64_t memory, int64_t wide_rows,
                                 int64_t width) {
  return NarrowRowsIn(
      memory - memory / 16 - int64_t{sizeof(uint64_t)} -
      MatrixBytes(kWideCodebooks * wide_rows, width, kFewestBits));
}

// What one more key adds at the fewest bits, on average.
constexpr double BytesOfKey(int64_t width) {
  return (TagBits(kFewestBits, width) + width * kFewestBits) / 8.0 / 0.95;
}

// With the seed.
inline int64_t SharedBytes(const SharedRows& shared, int value_bits) {
  return sizeof(uint64_t) +
         MatrixBytes(shared.wide.rows, shared.wide.width, value_bits) +
         MatrixBytes(shared.narrow.rows, 1, value_bits);
}

// Of so many `keys` in each of the store's size classes.
inline int64_t OwnBytes(const RowStore& store, const std::vector<int64_t>& keys,
                        int value_bits) {
  int64_t bytes = 0;
  for (int c = 1; c < store.num_size_classes(); ++c) {
    const int64_t cells = BucketsFor(keys[c]) * kCellsPerBucket;
    const int64_t width = store.columns(c);
    if (cells == 0) continue;
    bytes += sizeof(KeyFilter::salt) + cells * TagBits(value_bits, width) / 8 +
             MatrixBytes(cells, width, value_bits);
  }
  return bytes;
}

inline int64_t OwnBytes(const RowStore& store) {
  return OwnBytes(store, store.KeysBySizeClass(), kFewestBits);
}

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_FROZEN_SIZE_H_
