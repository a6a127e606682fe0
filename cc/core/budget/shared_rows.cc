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
    std::copy_n(old.slots_of(from), old.slot_floats, matrix.slots_of(to));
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

SharedRows SharedRows::CopyWith(int64_t rows, const SlotLayout& layout) const {
  SharedRows copy{salt, WideWith(rows, layout), {}, narrow_map};
  if (narrow.rows == 0) return copy;
  copy.narrow =
      SharedMatrix(kNarrowCodebooks, narrow.codebook_rows, 1, layout.all());
  std::copy_n(narrow.row(0), narrow.rows, copy.narrow.row(0));
  std::copy_n(narrow.slots_of(0), narrow.rows * narrow.slot_floats,
              copy.narrow.slots_of(0));
  return copy;
}

void SharedRows::ResizeNarrow(int64_t rows, int64_t first_places,
                              const SlotLayout& layout) {
  if (rows == narrow_map.rows()) return;
  if (rows == 0) {
    narrow = SharedMatrix();
    narrow_map = NarrowMap();
    return;
  }
  if (narrow_map.rows() == 0) {
    const NarrowMap map(std::min(rows, first_places), first_places);
    narrow = SharedMatrix(kNarrowCodebooks, map.rows(), 1, layout);
    narrow_map = map;
    return;
  }
  const NarrowMap old = narrow_map.Refined(rows);
  const NarrowMap map(std::min(rows, old.places()), old.places());
  const bool grows = map.rows() > old.rows();
  if (grows) narrow.Resize(kNarrowCodebooks, map.rows());
  // Each turn splits a row off its parent, or merges it back.
  int shift = old.shift();
  for (int64_t turn = 0; turn < std::abs(map.rows() - old.rows()); ++turn) {
    const int64_t child = grows ? old.rows() + turn : old.rows() - 1 - turn;
    while (child >= map.RowsAt(shift)) --shift;
    while (child < map.RowsAt(shift + 1)) ++shift;
    const int64_t first = (child - map.RowsAt(shift + 1)) << (shift + 1);
    const int64_t half = int64_t{1} << shift;
    const float own = std::min(half, map.places() - first - half);
    for (int c = 0; c < kNarrowCodebooks; ++c) {
      const int64_t from = kNarrowCodebooks * map.BornAt(first) + c,
                    to = kNarrowCodebooks * child + c;
      if (grows) {
        *narrow.row(to) = *narrow.row(from);
      } else {
        *narrow.row(from) +=
            (*narrow.row(to) - *narrow.row(from)) * own / (own + half);
      }
      layout.Fill(0, 1, narrow.slots_of(from));
      layout.Fill(0, 1, narrow.slots_of(to));
    }
  }
  if (!grows) narrow.Resize(kNarrowCodebooks, map.rows());
  narrow_map = map;
}

}  // namespace bhe
