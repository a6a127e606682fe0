// The bytes that a table with a budget takes once frozen. The weights that
// tensorflow_bhe/_frozen/adaptive.py makes must add up to the same.
#ifndef BHE_CORE_FROZEN_SIZE_H_
#define BHE_CORE_FROZEN_SIZE_H_

#include <cstdint>
#include <vector>

#include "cc/core/key_filter.h"
#include "cc/core/table_state.h"

namespace bhe {

// The budget holds at the last. Room to spare goes to an earlier one.
inline constexpr int kValueBits[] = {32, 8, 4};
inline constexpr int kFewestBits = 4;

// A false match costs a narrow key's column, or a wide key's whole row.
constexpr int TagBits(int value_bits, int64_t width) {
  if (value_bits > 8) return 32;
  return value_bits == kFewestBits && width == 1 ? 8 : 16;
}

// Of an even number of rows. Integers come with an offset and a step.
constexpr int64_t MatrixBytes(int64_t rows, int64_t width, int value_bits) {
  if (rows == 0) return 0;
  return rows * width * value_bits / 8 +
         (value_bits <= 8 ? 2 * sizeof(float) : 0);
}

// By level; none is at level 0.
inline std::vector<int64_t> KeysByLevel(const TableState& state) {
  std::vector<int64_t> keys;
  for (const RowPool& pool : state.shards[0].pools) keys.push_back(pool.live());
  return keys;
}

// With the seed.
inline int64_t SharedBytes(const Budget& budget, int value_bits) {
  return sizeof(uint64_t) +
         MatrixBytes(budget.wide.rows, budget.wide.width, value_bits) +
         MatrixBytes(budget.narrow.rows, 1, value_bits);
}

inline int64_t OwnBytes(const TableOptions& options,
                        const std::vector<int64_t>& keys, int value_bits) {
  int64_t bytes = 0;
  for (int level = 1; level <= options.max_stored(); ++level) {
    const int64_t slots = BucketsFor(keys[level]) * kSlotsPerBucket;
    const int64_t width = options.columns(level);
    if (slots == 0) continue;
    bytes += sizeof(KeyFilter::salt) + slots * TagBits(value_bits, width) / 8 +
             MatrixBytes(slots, width, value_bits);
  }
  return bytes;
}

inline int64_t FrozenBytes(const TableState& state, int value_bits) {
  return SharedBytes(*state.budget, value_bits) +
         OwnBytes(state.options, KeysByLevel(state), value_bits);
}

inline int FinestBits(const TableState& state) {
  for (const int bits : kValueBits) {
    if (FrozenBytes(state, bits) <= state.options.memory) return bits;
  }
  return kFewestBits;
}

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_SIZE_H_
