// A level of learned codes: 64-bit words from which any key reads a row.
//
// A key's hash gives it a word, one of the 14 places in that word, and a salt.
// It reads the 12 bits from bit 4 * place up, its window, so neighbouring keys
// share bits. Saved layers depend on every bit of this:
//
//   code = (salt * (window & 0xFF0) + (window << 28)) mod 2^32 >> (32 - bits)
//   row  = max(code - (2^bits - rows), 0)
//
// Codes beyond the codebook's rows thus all read row 0, the default.
//
// A word cannot give each of its keys the row that it would like best. The
// encoder finds, by Viterbi's algorithm, the word of least total cost. Heavy
// keys thereby get more of its bits than light ones, and neither a length nor a
// key is stored.
#ifndef BHE_CORE_LEARNED_WORDS_H_
#define BHE_CORE_LEARNED_WORDS_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/learned/row_costs.h"

namespace bhe {

inline constexpr int kPlacesPerWord = 14;
inline constexpr int kMaxLevels = 4;
inline constexpr int kMinCodeBits = 4, kMaxCodeBits = 10;

// Bits of `window` above the twelfth are ignored.
constexpr int RowOfWindow(uint32_t window, uint32_t salt, int code_bits,
                          int rows) {
  const int code =
      (salt * (window & 0xFF0) + (window << 28)) >> (32 - code_bits);
  return std::max(code - ((1 << code_bits) - rows), 0);
}

// One of each for each point of a RowCosts.
struct WordReaders {
  const int64_t* places;  // word * kPlacesPerWord + place, ascending.
  const uint32_t* salts;
  const float* weights;  // These multiply the costs.
};

// Sets the words, and the row that each point then reads. A word that no point
// reads is 0, from which every key reads row 0.
void EncodeWords(const Executor& executor, const RowCosts& costs,
                 const WordReaders& readers, int64_t code_bits,
                 int64_t num_words, uint64_t* words, uint8_t* rows);

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_WORDS_H_
