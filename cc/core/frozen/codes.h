// A table of learned codes, as its weights give it. It finds each key's codes.
// tensorflow_bhe/_learned/layout.py describes it.
#ifndef BHE_CORE_FROZEN_CODES_H_
#define BHE_CORE_FROZEN_CODES_H_

#include <cstdint>
#include <vector>

#include "cc/core/base/divisor.h"
#include "cc/core/frozen/stage_decoders.h"
#include "cc/core/learned/words.h"

namespace bhe {

inline constexpr int kMaxStages = 48;

struct Stage {
  int64_t count, size, first;
  // Of a marked stage, with the number of cells that it keeps.
  const uint8_t* marks = nullptr;
  const int64_t* starts = nullptr;
  int64_t kept = 0;
  const uint8_t* codes = nullptr;
  // It has either codebooks or values.
  Codebooks books = {};
  Values values = {};
};

// What the keys of one chunk read.
struct Choices {
  Readers levels, stages[kMaxStages];
  // Whether a hashed key reads any code.
  bool known[kMaxChunk];
  // Before any marks. A key that has none gets the number after the last.
  int32_t cells[kMaxChunk];

  // What the readers point to.
  uint8_t rows[kMaxChunk][kMaxLevels];
  struct List {
    uint8_t keys[kMaxChunk];
    int32_t cells[kMaxChunk];
  } lists[2 * kMaxStages + 1];
};

struct Codes {
  // Throws if the sizes or the weights contradict each other.
  Codes(const FrozenWeights& weights, Storage storage, int64_t width);

  // The keys have their members' shifts, and numbered ones are in range.
  // Returns false if a code names a row that its codebook lacks.
  bool Choose(Isa isa, const int64_t* keys, int64_t count,
              Choices& choices) const;
  // Adds the stages of values to `rank` floats at each key's pointer.
  void AddValues(Isa isa, const Choices& choices, float* const* to) const;

  // Whether cells come from a perfect hash.
  bool has_owners() const { return owners_ > 0; }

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
  BHE_INLINE bool FindReaders(int64_t count, Choices& choices) const;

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
