// A set of row numbers that gives up its lowest first. It has a bit for each
// row, and above those a bit for each word that is not zero, and so on.
#ifndef BHE_CORE_STORE_FREE_ROWS_H_
#define BHE_CORE_STORE_FREE_ROWS_H_

#include <cstdint>
#include <vector>

namespace bhe {

class FreeRows {
 public:
  // After this, no call needs memory for a row below `rows`.
  void Reserve(int64_t rows) {
    for (std::vector<uint64_t>& words : levels_) {
      rows = (rows + 63) / 64;
      if (rows > static_cast<int64_t>(words.size())) words.resize(rows);
    }
  }

  bool Has(int64_t row) const { return levels_[0][row / 64] >> row % 64 & 1; }

  void Add(int64_t row) {
    for (std::vector<uint64_t>& words : levels_) {
      words[row / 64] |= uint64_t{1} << row % 64;
      row /= 64;
    }
  }

  void Remove(int64_t row) {
    for (std::vector<uint64_t>& words : levels_) {
      if ((words[row / 64] &= ~(uint64_t{1} << row % 64)) != 0) return;
      row /= 64;
    }
  }

  // The set must not be empty.
  int64_t TakeLowest() {
    int64_t row = 0;
    while (levels_[kLevels - 1][row] == 0) ++row;
    for (int level = kLevels - 1; level >= 0; --level)
      row = row * 64 + __builtin_ctzll(levels_[level][row]);
    Remove(row);
    return row;
  }

 private:
  static constexpr int kLevels = 4;
  std::vector<uint64_t> levels_[kLevels];
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_FREE_ROWS_H_
