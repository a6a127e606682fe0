#include "cc/core/hashed/codes.h"

#include <algorithm>

#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"

namespace bhe {
namespace {

void CopyFeatures(const Keys& keys, int64_t begin, int64_t count, int32_t* to) {
  for (int64_t from = begin % keys.feature_period; count > 0; from = 0) {
    const int64_t run = std::min(count, keys.feature_period - from);
    to = std::copy_n(keys.features + from, run, to);
    count -= run;
  }
}

}  // namespace

void HashKeys(const Executor& executor, const int64_t* keys, int64_t count,
              uint64_t salt, int64_t* hashes) {
  executor.ForRanges(count, kCostPerRow, [&](int64_t begin, int64_t end) {
    Dispatch(executor.isa(), [=](auto) BHE_INLINE {
      int64_t* __restrict to = hashes;
      for (int64_t i = begin; i < end; ++i) to[i] = Hash(keys[i], salt);
    });
  });
}

void ComputeCodes(const Executor& executor, const BinaryCode& code,
                  const int64_t* hashes, int64_t count, int64_t* indices) {
  const int blocks = code.num_blocks();
  BinaryCode::Block bits[kMaxBlocks];
  for (int b = 0; b < blocks; ++b) bits[b] = code.block(b);
  WithConstant(code.skips(), [&](auto skips) {
    executor.ForRanges(
        count, blocks * kCostPerRow, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            for (int b = 0; b < blocks; ++b) {
              indices[i * blocks + b] = code.Index<skips>(hashes[i], bits[b]);
            }
          }
        });
  });
}

void CheckKeyRange(const RowScheme& scheme, const Keys& keys) {
  const uint64_t max_key = scheme.max_key();
  if (max_key == ~uint64_t{0}) return;
  for (int64_t i = 0; i < keys.count; ++i) {
    const int64_t key = keys.values[i];
    if (static_cast<uint64_t>(key) > max_key && key != keys.mask) {
      Refuse("ID ", key, " (at flat position ", i,
             ") is out of range: ", scheme.DescribeKeyRange());
    }
  }
}

void ComputeRows(Isa isa, const RowScheme& scheme, const Keys& keys,
                 int64_t begin, int64_t count, int first_block, int end_block,
                 int64_t* rows) {
  int32_t features[kMaxChunk];
  if (keys.features != nullptr) CopyFeatures(keys, begin, count, features);

  Dispatch(isa, [&](auto) BHE_INLINE {
    // Local copies, which the compiler knows that no store below can change.
    const int64_t n = count;
    const int64_t* __restrict values = keys.values + begin;
    int64_t hashes[kMaxChunk];
    for (int block = first_block; block < end_block; ++block) {
      if (scheme.hashing() &&
          (block == first_block || scheme.has_own_hash(block))) {
        if (keys.features == nullptr) {
          const uint64_t salt = scheme.salt(0, block);
          for (int64_t i = 0; i < n; ++i) hashes[i] = Hash(values[i], salt);
        } else {
          for (int64_t i = 0; i < n; ++i) {
            hashes[i] = Hash(values[i], scheme.salt(features[i], block));
          }
        }
      }
      const int64_t* __restrict from = scheme.hashing() ? hashes : values;
      int64_t* __restrict to = rows + (block - first_block) * n;
      const uint64_t first_row = scheme.first_row(block);
      scheme.WithIndexer(block, [&](auto index_of) BHE_INLINE {
        for (int64_t i = 0; i < n; ++i) to[i] = first_row + index_of(from[i]);
      });
      if (keys.mask) {
        const int64_t mask = *keys.mask;
        for (int64_t i = 0; i < n; ++i) {
          to[i] = values[i] == mask ? kMaskedRow : to[i];
        }
      }
    }
  });
}

}  // namespace bhe
