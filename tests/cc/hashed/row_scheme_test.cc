#include "cc/core/hashed/row_scheme.h"

#include <limits>
#include <random>

#include "cc/core/hashed/codes.h"
#include "tests/cc/check.h"

namespace bhe {
namespace {

// Walks the code from the left, and deals each bit to its block.
std::vector<int64_t> BlocksBitByBit(uint64_t hash, int length, int t,
                                    bool skip) {
  std::vector<int64_t> indices;
  for (int position = 0; position < length; ++position) {
    const size_t block = skip ? position % (t + 1) : position / t;
    if (block == indices.size()) indices.push_back(0);
    indices[block] = static_cast<uint64_t>(indices[block]) * 2 +
                     (hash >> (length - 1 - position) & 1);
  }
  return indices;
}

TEST(EveryCodeEqualsItsBits) {
  std::mt19937_64 random(1);
  for (const bool skip : {false, true}) {
    for (int length = 1; length <= 64; ++length) {
      for (int t = 1; t <= (skip ? length - 1 : 64); ++t) {
        const BinaryCode code(length, t, skip ? "skip" : "succession");
        for (const int64_t hash :
             {int64_t{-1}, int64_t(random()), int64_t(random())}) {
          std::vector<int64_t> indices(code.num_blocks());
          ComputeCodes(Executor(Isa::kPortable), code, &hash, 1,
                       indices.data());
          CHECK(indices == BlocksBitByBit(hash, length, t, skip));
        }
      }
    }
  }
}

TEST(ImpossibleCodesAreRefused) {
  CHECK_REFUSES("length = 65", BinaryCode(65, 8, "succession"));
  CHECK_REFUSES("t = 0", BinaryCode(8, 0, "succession"));
  CHECK_REFUSES("t = 8", BinaryCode(8, 8, "skip"));
  CHECK_REFUSES("\"hop\"", BinaryCode(8, 2, "hop"));
}

TEST(DivisorIsExact) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 20000; ++round) {
    const int bits = round % 63;
    const uint64_t divisor =
        round < 63 ? uint64_t{1} << bits : (random() >> (bits + 1)) + 1;
    const uint64_t multiple = random() / divisor * divisor;
    for (const uint64_t x : {multiple, multiple - 1, uint64_t{random()},
                             ~uint64_t{0}, uint64_t{0}}) {
      CHECK(Divisor(divisor).Quotient(x) == x / divisor);
      CHECK(Divisor(divisor).Remainder(x) == x % divisor);
    }
  }
}

TEST(CodebooksAreStackedInBlockOrder) {
  SchemeOptions options{"succession", 0, 5, 3};
  const RowScheme scheme(options);
  CHECK(scheme.first_row(1) == 8 && scheme.num_rows() == 12);
  options.shared_table = true;
  const RowScheme shared(options);
  CHECK(shared.first_row(1) == 0 && shared.num_rows() == 8);
}

TEST(HugeMatricesDoNotWrapAround) {
  const RowScheme scheme({"succession", 0, 64, 64});
  CHECK(scheme.num_rows() == std::numeric_limits<int64_t>::max());
  CHECK(scheme.approximate_rows() == 0x1p64);
}

}  // namespace
}  // namespace bhe
