#include "cc/core/learned/row_costs.h"

#include <algorithm>
#include <limits>

#include "cc/core/base/errors.h"

namespace bhe {

void CheckGroups(const Points& points, int64_t num_groups) {
  for (int64_t i = 0; i < points.count; ++i) {
    if (points.groups[i] < 0 || points.groups[i] >= num_groups) {
      Refuse("groups[", i, "] = ", points.groups[i], ", but there are ",
             num_groups, " groups");
    }
  }
}

RowCosts::RowCosts(const Points& points, const float* matrices,
                   int64_t num_groups, int64_t rows)
    : points_(points) {
  if (rows < 1 || rows > kMaxCodebookRows)
    Refuse("a codebook has ", rows, " rows; use 1 to ", kMaxCodebookRows);
  CheckGroups(points, num_groups);
  rows_ = static_cast<int>(rows);
  stride_ = (rows_ + 15) / 16 * 16;
  const int64_t lines = num_groups * (points.width + 1);
  matrices_.resize(lines * stride_);
  for (int64_t line = 0; line < lines; ++line) {
    const bool constant = line % (points.width + 1) == points.width;
    std::fill_n(
        std::copy_n(matrices + line * rows, rows, &matrices_[line * stride_]),
        stride_ - rows, constant ? std::numeric_limits<float>::infinity() : 0);
  }
}

}  // namespace bhe
