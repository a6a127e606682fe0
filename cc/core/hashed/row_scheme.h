// From a key to the rows that it reads: one row for each block.
//
// The blocks' codebooks are stacked in block order in one matrix, so
// row = first_row(block) + index. With length = 5 and t = 3 by succession:
//
//   rows 0..7    block 0, indexed by bits 4..2 of the hash
//   rows 8..11   block 1, indexed by bits 1..0
//
// A RowScheme is a plain value with no pointers, cheap to copy.
#ifndef BHE_CORE_HASHED_ROW_SCHEME_H_
#define BHE_CORE_HASHED_ROW_SCHEME_H_

#include <cstdint>
#include <string>

#include "cc/core/base/divisor.h"
#include "cc/core/base/hash.h"
#include "cc/core/hashed/binary_code.h"

namespace bhe {

// The row of a masked key, in every block.
inline constexpr int64_t kMaskedRow = -1;

// A span is a key that names a run of rows: its first blocks read them, and the
// rest read nothing. Spans undo the packing of a dynamic table's blocks.
inline constexpr int kSpanSizeBits = 8;
inline constexpr int kMaxSpanBlocks = 128;
constexpr int64_t Span(int64_t first_row, int64_t rows) {
  return first_row << kSpanSizeBits | rows;
}

// The ops' attributes, by the same names. A scheme reads only its own.
struct SchemeOptions {
  // "succession", "skip", "modulo" or "quotient_remainder".
  std::string scheme;
  int64_t seed = 0;
  // Succession and skip.
  int64_t length = 0;
  int64_t t = 0;
  bool hashing = true;
  bool shared_table = false;
  // Modulo.
  int64_t num_bins = 0;
  int64_t num_hashes = 0;
  // Quotient and remainder.
  int64_t input_dim = 0;
  int64_t num_remainders = 0;
};

class RowScheme {
 public:
  RowScheme() = default;
  // Throws on impossible options.
  explicit RowScheme(const SchemeOptions& options);
  // Its keys are spans of one shared codebook. Rows past the end read nothing.
  static RowScheme OfSpans(int64_t num_blocks, int64_t num_rows);

  BHE_HOST_DEVICE int num_blocks() const { return num_blocks_; }
  bool shared_table() const { return shared_table_; }
  BHE_HOST_DEVICE int64_t first_row(int block) const {
    return first_row_[block];
  }
  // The rows of the codebook that `block` reads.
  int64_t matrix_rows(int block) const {
    return shared_table_ ? num_rows()
                         : first_row_[block + 1] - first_row_[block];
  }
  // Saturates at the largest int64, which no matrix in memory matches.
  BHE_HOST_DEVICE int64_t num_rows() const { return first_row_[num_blocks_]; }
  // The same, rounded and not saturated, to report an impossible size.
  double approximate_rows() const { return approximate_rows_; }

  // Keys above this, as unsigned numbers, have no row.
  BHE_HOST_DEVICE uint64_t max_key() const { return max_key_; }
  // Tells the user which keys are allowed, and why.
  std::string DescribeKeyRange() const;

  bool hashing() const { return hashing_; }
  // Whether `block` reads another hash than the block before it.
  BHE_HOST_DEVICE bool has_own_hash(int block) const {
    return block == 0 || kind_ == Kind::kModulo;
  }
  BHE_HOST_DEVICE uint64_t salt(uint64_t feature, int block) const {
    return Salt(seed_, feature, kind_ == Kind::kModulo ? block : 0);
  }

  // Calls `use(index_of)`, where `index_of` maps a hash (without hashing, a
  // key) to its index in the codebook of `block`. The choice of scheme is
  // thereby made once, outside the caller's loop.
  template <typename Use>
  BHE_HOST_DEVICE void WithIndexer(int block, Use use) const {
    const Divisor divisor = divisor_;
    if (kind_ == Kind::kBinaryCode) {
      const BinaryCode code = code_;
      const BinaryCode::Block bits = code.block(block);
      if (code.skips()) {
        use([=](uint64_t hash) { return code.Index<true>(hash, bits); });
      } else {
        use([=](uint64_t hash) { return code.Index<false>(hash, bits); });
      }
    } else if (kind_ == Kind::kSpan) {
      const uint64_t offset = block, end = num_rows();
      use([=](uint64_t span) {
        const uint64_t row = (span >> kSpanSizeBits) + offset;
        const bool read = offset < (span & LowBits(kSpanSizeBits)) && row < end;
        return read ? row : static_cast<uint64_t>(kMaskedRow);
      });
    } else if (kind_ == Kind::kQuotientRemainder && block == 0) {
      use([=](uint64_t key) { return divisor.Quotient(key); });
    } else {
      use([=](uint64_t hash) { return divisor.Remainder(hash); });
    }
  }

  // Calls `use(block, row)` for each block of a key no larger than max_key().
  // ComputeRows does the same for many keys, in loops that vectorize.
  template <typename Use>
  BHE_HOST_DEVICE void ForEachRow(uint64_t key, int32_t feature,
                                  Use use) const {
    uint64_t hash = key;
    for (int block = 0; block < num_blocks_; ++block) {
      if (hashing_ && has_own_hash(block))
        hash = Hash(key, salt(feature, block));
      uint64_t row = first_row(block);
      WithIndexer(block, [&](auto index_of) { row += index_of(hash); });
      use(block, static_cast<int64_t>(row));
    }
  }

 private:
  enum class Kind { kBinaryCode, kModulo, kQuotientRemainder, kSpan };

  void AppendTable(uint64_t last_index);

  Kind kind_ = Kind::kBinaryCode;
  bool hashing_ = true;
  bool shared_table_ = false;
  int num_blocks_ = 0;
  uint64_t seed_ = 0;
  uint64_t max_key_ = ~uint64_t{0};
  BinaryCode code_;
  Divisor divisor_;
  double approximate_rows_ = 0;
  int64_t first_row_[kMaxSpanBlocks + 1] = {};
};

}  // namespace bhe

#endif  // BHE_CORE_HASHED_ROW_SCHEME_H_
