#include "cc/core/hashed/row_scheme.h"

#include <algorithm>
#include <limits>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

uint64_t Positive(const char* name, int64_t value) {
  if (value < 1) Refuse(name, " = ", value, " is impossible; use 1 or more");
  return value;
}

}  // namespace

RowScheme::RowScheme(const SchemeOptions& options) : seed_(options.seed) {
  if (options.scheme == "modulo") {
    kind_ = Kind::kModulo;
    divisor_ = Divisor(Positive("num_bins", options.num_bins));
    if (options.num_hashes < 1 || options.num_hashes > kMaxBlocks) {
      Refuse("num_hashes = ", options.num_hashes, " is impossible; use 1 to ",
             kMaxBlocks);
    }
    while (num_blocks_ < options.num_hashes) AppendTable(options.num_bins - 1);
  } else if (options.scheme == "quotient_remainder") {
    kind_ = Kind::kQuotientRemainder;
    hashing_ = false;
    max_key_ = Positive("input_dim", options.input_dim) - 1;
    divisor_ = Divisor(Positive("num_remainders", options.num_remainders));
    AppendTable(divisor_.Quotient(max_key_));
    AppendTable(options.num_remainders - 1);
  } else {
    code_ = BinaryCode(options.length, options.t, options.scheme);
    hashing_ = options.hashing;
    shared_table_ = options.shared_table;
    if (!hashing_) max_key_ = LowBits(code_.length());
    // Under both strategies no block is wider than the first.
    while (num_blocks_ < (shared_table_ ? 1 : code_.num_blocks())) {
      AppendTable(LowBits(code_.block(num_blocks_).bits));
    }
    if (shared_table_) {
      num_blocks_ = code_.num_blocks();
      std::swap(first_row_[1], first_row_[num_blocks_]);
    }
  }
}

RowScheme RowScheme::OfSpans(int64_t num_blocks, int64_t num_rows) {
  if (num_blocks < 1 || num_blocks > kMaxSpanBlocks) {
    Refuse("num_blocks = ", num_blocks, " is impossible; use 1 to ",
           kMaxSpanBlocks);
  }
  RowScheme scheme;
  scheme.kind_ = Kind::kSpan;
  scheme.hashing_ = false;
  scheme.shared_table_ = true;
  scheme.num_blocks_ = static_cast<int>(num_blocks);
  scheme.first_row_[num_blocks] = num_rows;
  return scheme;
}

void RowScheme::AppendTable(uint64_t last_index) {
  const __uint128_t end = __uint128_t{last_index} + 1 + num_rows();
  first_row_[++num_blocks_] = static_cast<int64_t>(
      std::min<__uint128_t>(end, std::numeric_limits<int64_t>::max()));
  approximate_rows_ += static_cast<double>(last_index) + 1;
}

std::string RowScheme::DescribeKeyRange() const {
  const std::string range = "use IDs from 0 to " + std::to_string(max_key_);
  if (kind_ == Kind::kQuotientRemainder) {
    return "input_dim = " + std::to_string(max_key_ + 1) + "; " + range +
           ", or a larger input_dim";
  }
  return "hashing=False with length = " + std::to_string(code_.length()) +
         " would drop its high bits; " + range +
         ", a larger length, or hashing=True";
}

}  // namespace bhe
