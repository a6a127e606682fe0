// Numbers a batch's distinct keys, in order of first use. A term is any struct
// with the members of `Distinct` and a `place`.
#ifndef BHE_CORE_BASE_DISTINCT_KEYS_H_
#define BHE_CORE_BASE_DISTINCT_KEYS_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/base/hash.h"

namespace bhe {

// The sum of a key's counts, and the most of its blocks.
struct Distinct {
  int64_t key;
  float count;
  int32_t blocks;
};

// A term that is nothing more.
struct KeyTerm {
  int64_t key;
  float count;
  int32_t blocks, place;
};

// Sets the place of each term, and returns the number of distinct keys.
// `cells` has room for 2 * count entries.
template <typename Term>
int32_t NumberKeys(Term* terms, int64_t count, int32_t* cells,
                   Distinct* distinct) {
  const uint64_t num_cells = 2 * count;
  std::fill_n(cells, num_cells, -1);
  int32_t size = 0;
  for (Term* term = terms; term != terms + count; ++term) {
    uint64_t cell = (Fmix64(term->key) >> 32) * num_cells >> 32;
    while (cells[cell] >= 0 && distinct[cells[cell]].key != term->key) {
      if (++cell == num_cells) cell = 0;
    }
    if (cells[cell] < 0) distinct[cells[cell] = size++] = {term->key, 0, 0};
    Distinct& entry = distinct[term->place = cells[cell]];
    entry.count += term->count;
    entry.blocks = std::max(entry.blocks, term->blocks);
  }
  return size;
}

// Where each distinct key occurs last.
inline std::vector<int32_t> LastPlaces(const int64_t* keys, int64_t count) {
  std::vector<KeyTerm> terms(count);
  for (int64_t i = 0; i < count; ++i) terms[i].key = keys[i];
  const std::unique_ptr<int32_t[]> cells(new int32_t[2 * count]);
  const std::unique_ptr<Distinct[]> distinct(new Distinct[count]);
  std::vector<int32_t> places(
      NumberKeys(terms.data(), count, cells.get(), distinct.get()));
  for (int32_t i = 0; i < count; ++i) places[terms[i].place] = i;
  return places;
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_DISTINCT_KEYS_H_
