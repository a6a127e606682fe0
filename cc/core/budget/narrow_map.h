// From a hash to a row of a narrow codebook, in a way that lets the codebook
// gain or lose a few rows at a time. Saved tables and frozen layers depend on
// every bit of this.
//
// A hash picks one of `places` places. The first `2 * split` rows cover 2^shift
// adjacent places each, and the other rows twice as many. So a new row is one
// half of an old one, and can start as its copy. With 8 places:
//
//   place    0 1 2 3 4 5 6 7
//   3 rows   0 0 1 1 2 2 2 2     shift 1, split 1
//   5 rows   0 1 2 2 3 3 4 4     shift 0, split 1
#ifndef BHE_CORE_BUDGET_NARROW_MAP_H_
#define BHE_CORE_BUDGET_NARROW_MAP_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/hash.h"

namespace bhe {

inline constexpr int kNarrowCodebooks = 3;

class NarrowMap {
 public:
  static constexpr int64_t kMaxPlaces = int64_t{1} << 32;
  static bool Possible(int64_t rows, int64_t places) {
    return rows == 0 ? places == 0
                     : rows > 0 && rows <= places && places <= kMaxPlaces;
  }

  NarrowMap() = default;
  // `rows` is of one codebook, and at least 1.
  NarrowMap(int64_t rows, int64_t places) : rows_(rows), places_(places) {
    const auto rows_at = [&](int shift) { return ((places - 1) >> shift) + 1; };
    while (rows_at(shift_) > 1 && rows_at(shift_ + 1) >= rows) ++shift_;
    split_ = rows - rows_at(shift_ + 1);
  }

  int64_t rows() const { return rows_; }
  int64_t places() const { return places_; }
  int shift() const { return shift_; }
  int64_t split() const { return split_; }

  // The codebooks lie one after another.
  int64_t RowOf(uint64_t hash, int codebook) const {
    return codebook * rows_ +
           RowAt(Scale(Hash(hash, codebook + 1) >> 32, places_));
  }
  int64_t RowAt(int64_t place) const {
    return std::min(place >> shift_, (place >> (shift_ + 1)) + split_);
  }
  // For the row after the last, the number of places.
  int64_t FirstPlace(int64_t row) const {
    return std::min(std::max(row, 2 * (row - split_)) << shift_, places_);
  }

  // The same map, with places enough for so many rows, or else with the most.
  NarrowMap Refined(int64_t rows) const {
    int64_t places = places_;
    while (places < rows && 2 * places <= kMaxPlaces) places *= 2;
    return {rows_, places};
  }

 private:
  int64_t rows_ = 0;
  int64_t places_ = 0;
  int shift_ = 0;
  int64_t split_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_NARROW_MAP_H_
