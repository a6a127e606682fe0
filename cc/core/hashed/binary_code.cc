#include "cc/core/hashed/binary_code.h"

#include "cc/core/base/errors.h"

namespace bhe {

BinaryCode::BinaryCode(int64_t length, int64_t t, std::string_view strategy)
    : skips_(strategy == "skip") {
  if (!skips_ && strategy != "succession") {
    Refuse("strategy = \"", strategy,
           "\" is unknown; use \"succession\" or \"skip\"");
  }
  if (length < 1 || length > 64) {
    Refuse("length = ", length,
           ", but a code is cut from a 64-bit hash; use a length from 1 to 64");
  }
  if (t < 1 || t > 64) Refuse("t = ", t, " is impossible; use 1 to 64");
  if (skips_ && t >= length) {
    Refuse("t = ", t, " with strategy \"skip\" makes ", t + 1,
           " blocks, but the code has only length = ", length,
           " bits; use a t below length");
  }
  length_ = static_cast<int>(length);
  t_ = static_cast<int>(t);

  for (int step = 0; step < kPackSteps; ++step) {
    // Before this step, groups of `size` packed bits start `period` bits apart.
    const int size = 1 << step;
    const int period = size * (t_ + 1);
    for (int bit = 0; bit < 64; ++bit) {
      if (bit % period < size) pack_masks_[step] |= uint64_t{1} << bit;
    }
    pack_shifts_[step] = period < 64 ? period - size : 0;
  }
}

}  // namespace bhe
