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
//
// A frozen layer has the rows in that order. In training they lie in the order
// in which splits make them, so that a codebook grows at its end:
//
//   3 rows   0 0 2 2 1 1 1 1
//   5 rows   0 4 2 2 1 1 3 3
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
    while (RowsAt(shift_) > 1 && RowsAt(shift_ + 1) >= rows) ++shift_;
    split_ = rows - RowsAt(shift_ + 1);
  }

  int64_t rows() const { return rows_; }
  int64_t places() const { return places_; }
  int shift() const { return shift_; }
  int64_t split() const { return split_; }

  int64_t PlaceOf(uint64_t hash, int codebook) const {
    return Scale(Hash(hash, codebook + 1) >> 32, places_);
  }
  // Of a frozen layer, whose codebooks lie one after another.
  int64_t RowOf(uint64_t hash, int codebook) const {
    return codebook * rows_ + RowAt(PlaceOf(hash, codebook));
  }
  int64_t RowAt(int64_t place) const {
    return std::min(place >> shift_, (place >> (shift_ + 1)) + split_);
  }
  // For the row after the last, the number of places.
  int64_t FirstPlace(int64_t row) const {
    return std::min(std::max(row, 2 * (row - split_)) << shift_, places_);
  }

  // The rows if each covered 2^shift places.
  int64_t RowsAt(int shift) const { return ((places_ - 1) >> shift) + 1; }
  // In training, the row that begins at this place.
  int64_t BornAt(int64_t first_place) const {
    const int shift = __builtin_ctzll(first_place | kMaxPlaces) + 1;
    return first_place == 0 ? 0 : RowsAt(shift) + (first_place >> shift);
  }
  // In training, the row that covers this place.
  int64_t TrainedRowAt(int64_t place) const {
    const int shift = shift_ + ((place >> (shift_ + 1)) >= split_);
    return BornAt(place >> shift << shift);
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
