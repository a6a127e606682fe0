// A table of learned codes, as its weights give it. It finds each key's codes,
// and makes vectors of them. tensorflow_bhe/_learned/layout.py describes it.
#ifndef BHE_CORE_FROZEN_CODES_H_
#define BHE_CORE_FROZEN_CODES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/core/base/divisor.h"
#include "cc/core/frozen/reader.h"
#include "cc/core/learned/trellis.h"
#include "cc/core/learned/words.h"

namespace bhe {

inline constexpr int kMaxStages = 48;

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

// Codebooks of one shape. Each has its own scales and basis, or all share one.
class Codebooks {
 public:
  Codebooks() = default;
  Codebooks(const FrozenWeights& weights, const std::string& suffix,
            bool floats, int64_t count, bool shared, int64_t rows, int64_t span,
            int64_t width);

  int64_t count() const { return count_; }
  int64_t rows() const { return rows_; }

  // Adds a row of each book to `to`.
  void Add(Isa isa, const uint8_t* codes, float* to) const;
  // Fills [count, rows, width].
  void Widen(Isa isa, float* to) const;
  // Sets to[(book * 256 + row) * stride] to the row's product with `query`.
  void Dots(const float* query, int64_t stride, float* to) const;

 private:
  void AddRow(Isa isa, int64_t book, int64_t row, float* to) const;
  BHE_INLINE void Coordinates(int64_t book, int64_t row, float* to) const;

  int64_t count_ = 0, rows_ = 0, span_ = 0, width_ = 0;
  // From one book's scales to the next one's, or 0.
  int64_t step_ = 0;
  const char* values_ = nullptr;
  const float* scales_ = nullptr;  // Null for floats.
  std::vector<float> basis_;       // Empty if the rows are as wide as vectors.
};

struct Stage {
  int64_t count, size, first;
  // Of a marked stage, with the number of cells that it keeps.
  const uint8_t* marks = nullptr;
  const int64_t* starts = nullptr;
  int64_t kept = 0;
  const uint8_t* codes = nullptr;
  // It has either codebooks or columns.
  Codebooks books = {};
  std::vector<TrellisColumn> columns = {};
  const float* scales = nullptr;
  float curve = 0;
  bool gains = false;
};

// What the keys of one chunk read.
struct Choices {
  uint8_t rows[kMaxChunk][kMaxLevels];
  // For each stage, a key's row of its codes, or -1.
  int32_t places[kMaxStages][kMaxChunk];
  int32_t cells[kMaxChunk];
  bool known[kMaxChunk];
};

struct Codes {
  // Throws if the sizes or the weights contradict each other.
  Codes(const FrozenWeights& weights, Storage storage, int64_t width);

  // The keys have their members' shifts, and numbered ones are in range.
  // Returns false if a code names a row that its codebook lacks.
  bool Choose(Isa isa, const int64_t* keys, int64_t count,
              Choices& choices) const;
  // Fills [count, rank] with the sum of the stages of values.
  void Values(Isa isa, const Choices& choices, int64_t begin, int64_t count,
              float* to) const;

  int64_t width;
  bool numbered, exact;
  // Where each member's keys begin, and then where the last one's end.
  std::vector<int64_t> firsts;
  Codebooks levels;
  std::vector<Stage> stages;
  // The coordinates of values, or 0 if there are none. `axes` is [rank, width],
  // or empty if the coordinates are the columns.
  int64_t rank = 0;
  std::vector<float> axes;
  const float *offset = nullptr, *defaults = nullptr;
  StoredMatrix values;

 private:
  struct Level {
    const uint8_t* words;
    int code_bits;
    uint64_t stride;
    Divisor spots, salts;
  };
  void ReadStages(const FrozenWeights& weights, int64_t position, int64_t count,
                  bool floats, int64_t num_axes);
  BHE_INLINE void FindCells(const uint64_t* hashes, int64_t count,
                            Choices& choices) const;
  BHE_INLINE void FindRows(const uint64_t* hashes, int64_t count,
                           Choices& choices) const;

  uint64_t seed_ = 0;
  int64_t owners_ = 0, cells_ = 0, tag_bits_ = 8;
  Divisor buckets_, hashed_cells_;
  const int16_t* pilots_ = nullptr;
  const void* tags_ = nullptr;
  std::vector<Level> levels_;
};

// What member number `member` of a table with keys adds to them.
constexpr uint64_t MemberShift(uint64_t member) {
  return member * 0x6A09E667F3BCC909ull;
}

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_CODES_H_
