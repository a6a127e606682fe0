// The rows that a gradient holds, ascending, and each row's place among them.
#ifndef BHE_CUDA_GRADIENT_ROWS_H_
#define BHE_CUDA_GRADIENT_ROWS_H_

#include <cstdint>

#include "cc/core/hashed/row_scheme.h"
#include "cc/cuda/keys.h"
#include "cc/cuda/stream.h"

namespace bhe::cuda {

struct GradientRows {
  // Every row of a matrix of at most kMaxRowReads.
  static GradientRows All(int64_t num_rows) { return {num_rows, num_rows}; }

  // The rows that the keys read. It waits, to learn their number.
  static GradientRows Read(const Stream& stream, const RowScheme& scheme,
                           const Keys& keys);

  // All, where zeros for the unread rows cost less than the wait; else Read.
  static GradientRows Cheapest(const Stream& stream, const RowScheme& scheme,
                               const Keys& keys, int64_t row_bytes);

  // Fills `rows`, which is [size].
  void Write(const Stream& stream, int64_t* rows) const;

  int64_t size;
  int64_t matrix_rows;
  // Null if all rows are held. Else a bit for each row of the matrix, and for
  // each word of bits the number that are set in the words before it.
  const uint32_t* bitmap = nullptr;
  const int32_t* marks_before = nullptr;
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_GRADIENT_ROWS_H_
