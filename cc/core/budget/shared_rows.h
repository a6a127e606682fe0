// What a key of a table with a budget reads in the columns that it does not
// own: the sum of two rows of `wide` and, in column 0, three of `narrow`.
#ifndef BHE_CORE_BUDGET_SHARED_ROWS_H_
#define BHE_CORE_BUDGET_SHARED_ROWS_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/hash.h"
#include "cc/core/base/mapped_array.h"
#include "cc/core/budget/narrow_map.h"
#include "cc/core/store/slot_layout.h"

namespace bhe {

inline constexpr int kWideCodebooks = 2;

// Saved tables and frozen layers depend on this. `rows` is of a codebook.
constexpr int64_t WideRowOf(uint64_t hash, int codebook, int64_t rows) {
  return codebook * rows + (hash >> 8 * codebook & (rows - 1));
}

// Codebooks of equal size. A row's slots are as in a Slab.
struct SharedMatrix {
  SharedMatrix() = default;
  // All zeros, in pages that take memory only once they are written.
  SharedMatrix(int codebooks, int64_t codebook_rows, int64_t width,
               SlotCount slots)
      : width(width), slot_floats(slots.Floats(width)) {
    Resize(codebooks, codebook_rows);
  }
  // The values start at zero, and the slots afresh.
  SharedMatrix(int codebooks, int64_t codebook_rows, int64_t width,
               const SlotLayout& layout)
      : SharedMatrix(codebooks, codebook_rows, width, layout.all()) {
    for (int64_t r = 0; r < rows; ++r) layout.Fill(0, width, slots_of(r));
  }

  // Adds or drops rows at the end. If memory runs out, nothing changes.
  void Resize(int codebooks, int64_t new_codebook_rows) {
    const int64_t count = codebooks * new_codebook_rows;
    if (count < rows || count > capacity) {
      const int64_t room =
          count < rows ? count : std::max(count, capacity + capacity / 2);
      values.Resize(room * width);
      slots.Resize(room * slot_floats);
      capacity = room;
    }
    codebook_rows = new_codebook_rows;
    rows = count;
  }
  // A copy, in which the slots that have no source start afresh.
  SharedMatrix WithSlots(const SlotLayout& layout,
                         const SlotSources& sources) const {
    if (rows == 0) return {};
    SharedMatrix copy(rows / codebook_rows, codebook_rows, width, layout);
    std::copy_n(values.data(), rows * width, copy.values.data());
    copy.CopySlots(*this, sources, layout);
    return copy;
  }
  // Does nothing if `from` has other rows.
  void CopySlots(const SharedMatrix& from, const SlotSources& sources,
                 const SlotLayout& layout) {
    for (int64_t r = 0; from.rows == rows && r < rows; ++r)
      sources.Copy(from.slots_of(r), width, layout, slots_of(r), width);
  }
  float* slots_of(int64_t number) const {
    return slots.data() + number * slot_floats;
  }
  float* row(int64_t number) const { return values.data() + number * width; }

  int64_t codebook_rows = 0;
  int64_t rows = 0;
  int64_t capacity = 0;
  int64_t width = 0;
  int64_t slot_floats = 0;
  MappedArray<float> values;
  MappedArray<float> slots;
};

struct SharedRows {
  uint64_t HashOf(int64_t key) const { return Hash(key, salt); }
  int64_t WideRow(uint64_t hash, int codebook) const {
    return WideRowOf(hash, codebook, wide.codebook_rows);
  }
  // The narrow codebooks take turns, so that all three grow at the end.
  int64_t NarrowRow(uint64_t hash, int codebook) const {
    return kNarrowCodebooks *
               narrow_map.TrainedRowAt(narrow_map.PlaceOf(hash, codebook)) +
           codebook;
  }
  // Calls `visit(row)` for each narrow row, in the order of a frozen layer.
  template <typename Visit>
  void ForEachNarrowRow(const Visit& visit) const {
    for (int c = 0; c < kNarrowCodebooks; ++c) {
      for (int64_t r = 0; r < narrow_map.rows(); ++r)
        visit(kNarrowCodebooks * narrow_map.BornAt(narrow_map.FirstPlace(r)) +
              c);
    }
  }

  void Prefetch(int64_t key) const {
    for (int c = 0; narrow.rows > 0 && c < kNarrowCodebooks; ++c)
      __builtin_prefetch(narrow.values.data() + NarrowRow(HashOf(key), c));
  }
  // Writes to[begin] to to[end - 1].
  void Read(int64_t key, int64_t begin, int64_t end, float* to) const {
    const uint64_t hash = HashOf(key);
    const float* const first = wide.row(WideRow(hash, 0));
    const float* const second = wide.row(WideRow(hash, 1));
    for (int64_t c = begin; c < end; ++c) to[c] = first[c] + second[c];
    if (begin > 0 || end == 0 || narrow.rows == 0) return;
    for (int c = 0; c < kNarrowCodebooks; ++c)
      to[0] += narrow.values.data()[NarrowRow(hash, c)];
  }

  // These take the rows of one codebook. More rows change no output, and fewer
  // hold the means of those that they replace. A row that is split or merged
  // starts its slots afresh.
  SharedMatrix WideWith(int64_t rows, const SlotLayout& layout) const;
  // A copy of all shared rows, in which the wide ones are WideWith(rows).
  SharedRows CopyWith(int64_t rows, const SlotLayout& layout) const;
  // If there are no narrow rows yet, their map gets `first_places`. It takes
  // time only for the rows that change. If memory runs out, none does.
  void ResizeNarrow(int64_t rows, int64_t first_places,
                    const SlotLayout& layout);

  uint64_t salt = 0;
  SharedMatrix wide;    // Its codebook_rows is a power of two, 256 at most.
  SharedMatrix narrow;  // Empty while own rows serve most keys that recur.
  NarrowMap narrow_map;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_SHARED_ROWS_H_
