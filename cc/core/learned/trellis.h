// Trellis codes: a row of values in a few bits each, with no codebook.
//
// A row is a stream of bits, from the lowest of its first byte up, and each
// column adds its own number of them. A column reads the byte in which its bits
// end, and the byte before that one. Saved layers depend on every bit of this:
//
//   pair  = bytes[last - 1] + 256 * bytes[last]     (bytes[-1] is 0)
//   phase = (pair * factor + 2^(15 - bits)) mod 2^16
//   u     = phase / 2^16 - 1/2
//   value = u / (1 - curve * u^2)
//
// The factor is an odd number, shifted so that later bits drop out. A column's
// own bits then choose from an even grid of phases, and the earlier bits shift
// that grid. So there are many more ways to write a row nearly than rounding
// has, and the encoder searches for the best. The curve spreads the outer
// values, to suit the tails of their distribution.
//
// Plain codes ignore the earlier bits, and so are ordinary rounding.
#ifndef BHE_CORE_LEARNED_TRELLIS_H_
#define BHE_CORE_LEARNED_TRELLIS_H_

#include <cstdint>
#include <vector>

#include "cc/core/base/executor.h"

namespace bhe {

inline constexpr int kMaxValueBits = 8;

struct TrellisColumn {
  int32_t bits, last;
  // The bits of the pair that lie below the column's own.
  int32_t below;
  uint16_t factor;
  // What `pair * factor` is cut to before the rest is added.
  uint16_t mask;
  uint16_t half_step;
};

// Throws unless each column has at most kMaxValueBits bits.
std::vector<TrellisColumn> TrellisColumns(const uint8_t* bits, int64_t count,
                                          bool plain);

inline int64_t TrellisBytes(const std::vector<TrellisColumn>& columns) {
  return columns.empty() ? 0 : columns.back().last + 1;
}

BHE_INLINE inline int32_t PhaseAt(const TrellisColumn& column,
                                  const uint8_t* bytes) {
  const uint32_t pair =
      (column.last ? bytes[column.last - 1] : 0) + 256 * bytes[column.last];
  return ((pair * column.factor & column.mask) + column.half_step) & 0xFFFF;
}

BHE_INLINE inline float TrellisValue(int32_t phase, float curve) {
  const float u = phase * 0x1p-16f - 0.5f;
  return u / (1 - curve * (u * u));
}

// Fills `bytes`, which is [count, TrellisBytes(columns)], so that the values
// are near `targets`, which is [count, columns]. An error in a column counts by
// its weight. `found` gets the values. The curve is from 0 to below 4. A
// `thorough` search takes four times as long, for a few percent.
void EncodeTrellis(const Executor& executor,
                   const std::vector<TrellisColumn>& columns, float curve,
                   bool thorough, const float* weights, const float* targets,
                   int64_t count, uint8_t* bytes, float* found);

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_TRELLIS_H_
