#ifndef BHE_CORE_TABLE_INITIAL_VALUES_H_
#define BHE_CORE_TABLE_INITIAL_VALUES_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/base/hash.h"
#include "cc/core/table/options.h"

namespace bhe {

// Saved tables depend on this: each byte of a hash picks one column's row.
inline constexpr int64_t kInitialRows = 256;

// Writes to[begin] to to[end - 1], for the key that has this hash. `rows` is
// [kInitialRows, width].
inline void ReadInitial(const float* rows, int64_t width, uint64_t hash,
                        int64_t begin, int64_t end, float* to) {
  for (int64_t column = begin; column < end;) {
    uint64_t picks = Hash(column / 8, hash) >> column % 8 * 8;
    for (const int64_t stop = std::min(end, (column | 7) + 1); column < stop;
         ++column, picks >>= 8) {
      to[column] = rows[(picks & 0xFF) * width + column];
    }
  }
}

// The few rows from which all keys' values start. Column c of a key starts as
// column c of a row that the seed, the key and c choose.
class InitialValues {
 public:
  // `rows` is [kInitialRows, width].
  InitialValues(const TableOptions& options, uint64_t seed, const float* rows)
      : seed_(seed), width_(options.width()), rows_(kInitialRows * width_) {
    // Rounded now, so that storing a column does not change how it reads.
    std::vector<float> encoded(rows_.size());
    EncodeValues(options.value_type, rows, rows_.size(), encoded.data());
    DecodeValues(options.value_type, encoded.data(), rows_.size(),
                 rows_.data());
  }

  uint64_t seed() const { return seed_; }
  const std::vector<float>& rows() const { return rows_; }

  // Writes to[begin] to to[end - 1].
  void Read(int64_t key, int64_t begin, int64_t end, float* to) const {
    ReadInitial(rows_.data(), width_, Hash(key, Salt(seed_, 0, 0)), begin, end,
                to);
  }

 private:
  uint64_t seed_;
  int64_t width_;
  std::vector<float> rows_;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_INITIAL_VALUES_H_
