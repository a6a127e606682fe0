// Hashes, codes and rows for a whole batch of keys.
#ifndef BHE_CORE_HASHED_CODES_H_
#define BHE_CORE_HASHED_CODES_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/base/keys.h"
#include "cc/core/hashed/binary_code.h"
#include "cc/core/hashed/row_scheme.h"

namespace bhe {

// The most keys that ComputeRows takes at once.
inline constexpr int64_t kMaxChunk = 256;

// A buffer of this many rows stays in the first-level cache, and holds those of
// ChunkKeys(blocks) keys.
inline constexpr int64_t kChunkRows = 1024;
constexpr int64_t ChunkKeys(int blocks) {
  return std::min(kMaxChunk, kChunkRows / blocks);
}

void HashKeys(const Executor& executor, const int64_t* keys, int64_t count,
              uint64_t salt, int64_t* hashes);

// Fills `indices`, which is [count, code.num_blocks()].
void ComputeCodes(const Executor& executor, const BinaryCode& code,
                  const int64_t* hashes, int64_t count, int64_t* indices);

// Throws, naming the first unmasked key that `scheme` has no row for.
void CheckKeyRange(const RowScheme& scheme, const Keys& keys);

// Fills `rows`, which is [end_block - first_block, count], for the `count`
// keys from `begin` on. The keys must have passed CheckKeyRange.
void ComputeRows(Isa isa, const RowScheme& scheme, const Keys& keys,
                 int64_t begin, int64_t count, int first_block, int end_block,
                 int64_t* rows);

}  // namespace bhe

#endif  // BHE_CORE_HASHED_CODES_H_
