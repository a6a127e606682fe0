#include "cc/core/budget/shared_rows.h"

#include <algorithm>

namespace bhe {
namespace {

// Adds row `from` of `old` to row `to`, of which it makes up `weight`. The
// slots come along only to a row that has `all` of the old one's keys, and no
// others.
void Blend(const SharedMatrix& old, int64_t from, float weight, bool all,
           SharedMatrix& matrix, int64_t to) {
  const int64_t width = old.width;
  for (int64_t c = 0; c < width; ++c)
    matrix.row(to)[c] += weight * old.row(from)[c];
  if (all && weight == 1) {
    std::copy_n(old.slots_of(from), old.num_slots * width, matrix.slots_of(to));
  }
}

}  // namespace

SharedMatrix SharedRows::WideWith(int64_t rows,
                                  const SlotLayout& layout) const {
  SharedMatrix matrix(kWideCodebooks, rows, wide.width, layout);
  const int64_t before = wide.codebook_rows, most = std::max(rows, before);
  for (int codebook = 0; codebook < kWideCodebooks; ++codebook) {
    for (int64_t bits = 0; bits < most; ++bits) {
      Blend(wide, codebook * before + bits % before, 1.f * rows / most,
            before == most, matrix, codebook * rows + bits % rows);
    }
  }
  return matrix;
}

void SharedRows::ResizeNarrow(int64_t rows, int64_t first_places,
                              const SlotLayout& layout) {
  if (rows == narrow_map.rows()) return;
  if (rows == 0) {
    narrow = SharedMatrix();
    narrow_map = NarrowMap();
    return;
  }
  const NarrowMap old =
      narrow_map.rows() > 0 ? narrow_map.Refined(rows) : NarrowMap();
  const int64_t places = old.rows() > 0 ? old.places() : first_places;
  const NarrowMap map(std::min(rows, places), places);
  SharedMatrix matrix(kNarrowCodebooks, map.rows(), 1, layout);
  // Each turn takes the places that one old row and one new row have in common.
  for (int64_t place = 0, from = 0, to = 0; old.rows() > 0 && place < places;) {
    const int64_t old_end = old.FirstPlace(from + 1);
    const int64_t new_end = map.FirstPlace(to + 1);
    const float common = std::min(old_end, new_end) - place;
    const float weight = common / (new_end - map.FirstPlace(to));
    const bool all = place == old.FirstPlace(from) && old_end <= new_end;
    for (int c = 0; c < kNarrowCodebooks; ++c) {
      Blend(narrow, c * old.rows() + from, weight, all, matrix,
            c * map.rows() + to);
    }
    place = std::min(old_end, new_end);
    from += place == old_end;
    to += place == new_end;
  }
  narrow = std::move(matrix);
  narrow_map = map;
}

}  // namespace bhe
