// The two ways in which the bytes of learned codes become floats: each picks a
// row of a codebook, or together they hold values.
#ifndef BHE_CORE_FROZEN_STAGE_DECODERS_H_
#define BHE_CORE_FROZEN_STAGE_DECODERS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/core/frozen/reader.h"
#include "cc/core/learned/row_costs.h"
#include "cc/core/learned/trellis.h"

namespace bhe {

// Its terms are summed in kDotLanes interleaved parts, and those in order.
inline constexpr int kDotLanes = 8;
BHE_INLINE inline float Dot(const float* a, const float* b, int64_t count) {
  using L = Lanes<4 * kDotLanes>;
  L::Floats parts = {};
  int64_t i = 0;
  for (; i + kDotLanes <= count; i += kDotLanes)
    parts += L::Load(a + i) * L::Load(b + i);
  for (int k = 0; i + k < count; ++k) parts[k] += a[i + k] * b[i + k];
  float sum = 0;
  for (int k = 0; k < kDotLanes; ++k) sum += parts[k];
  return sum;
}

// A basis, which is stored in float32 if `floats`, and else in int8.
std::vector<float> FloatsOf(const FrozenWeights& weights,
                            const std::string& name, int64_t count,
                            bool floats);

// to += coordinates @ basis, where `basis` is [span, the tiling's width].
template <typename Tiling>
BHE_INLINE inline void AddProduct(Tiling tiling, const float* coordinates,
                                  int64_t span, const float* basis, float* to) {
  tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
    auto tile = sum;
    for (int64_t s = 0; s < span; ++s) {
      tile.Load(basis + s * tiling.width + column);
      tile.Scale(coordinates[s]);
      sum.Add(tile);
    }
    sum.Add(to + column);
    sum.Store(to + column);
  });
}

// Those keys of a chunk that read a matrix of codes.
struct Readers {
  BHE_INLINE const uint8_t* bytes(int64_t reader) const {
    return codes + (rows[reader] - first) * size;
  }

  int64_t count;
  // Each one's place in the chunk, ascending, and its row plus `first`.
  const uint8_t* keys;
  const int32_t* rows;
  int64_t first;
  // Rows of `size` bytes, and where the last one ends.
  const uint8_t *codes, *end;
  int64_t size;
};

// Codebooks of one shape. Each has its own scales and basis, or all share one.
class Codebooks {
 public:
  Codebooks() = default;
  Codebooks(const FrozenWeights& weights, const std::string& suffix,
            bool floats, int64_t count, bool shared, int64_t rows, int64_t span,
            int64_t width);

  int64_t count() const { return count_; }
  int64_t rows() const { return rows_; }

  // Adds a row of each book to the vector of each reader, at vectors[its key].
  void Add(Isa isa, const Readers& readers, float* const* vectors) const;
  // Works every row out in `room`, which is [count, rows, width], so that Add
  // only sums. That changes no bit of a vector. Null undoes it.
  void Widen(Isa isa, float* room);
  // Sets to[(book * 256 + row) * stride] to the row's product with `query`.
  void Dots(const float* query, int64_t stride, float* to) const;

 private:
  BHE_INLINE void Coordinates(int64_t book, int64_t row, float* to) const;
  template <typename Tiling>
  BHE_INLINE void AddRow(Tiling tiling, int64_t book, int64_t row,
                         float* to) const;

  int64_t count_ = 0, rows_ = 0, span_ = 0, width_ = 0;
  // From one book's scales to the next one's, or 0.
  int64_t step_ = 0;
  const char* values_ = nullptr;
  const float* scales_ = nullptr;  // Null for floats.
  std::vector<float> basis_;       // Empty if the rows are as wide as vectors.
  const float* widened_ = nullptr;
};

// The values of cc/core/learned/trellis.h, eight columns at a time.
class Values {
 public:
  Values() = default;
  // With `gains`, the last byte of a row scales it.
  Values(const std::vector<TrellisColumn>& columns, const float* scales,
         float curve, bool gains);

  // Adds the values of each reader to those at vectors[its key].
  void Add(Isa isa, const Readers& readers, float* const* vectors) const;

 private:
  static constexpr int kLanes = 8;
  // Columns whose bytes all lie among the 16 from `start` on.
  struct Group {
    uint8_t pairs[2 * kLanes];
    uint16_t factors[kLanes], masks[kLanes], offsets[kLanes];
    float scales[kLanes];
    int64_t start;
  };

  std::vector<Group> groups_;
  int64_t rank_ = 0;
  float curve_ = 0;
  bool gains_ = false;
};

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_STAGE_DECODERS_H_
