// From a hash to the indices of its blocks. Saved weights depend on the order.
//
// The code is the low `length` bits of the hash, most significant first. For
// hash 13 = 1101 and length 4:
//
//   succession, t = 3:   110 | 1     -> [6, 1]    runs of t bits
//   skip, t = 1:         1.0. | .1.1 -> [2, 3]    every (t + 1)-th bit
#ifndef BHE_CORE_HASHED_BINARY_CODE_H_
#define BHE_CORE_HASHED_BINARY_CODE_H_

#include <cstdint>
#include <string_view>

#include "cc/core/base/host_device.h"

namespace bhe {

inline constexpr int kMaxBlocks = 64;

// The low `bits` bits set, for 1 <= bits <= 64.
BHE_HOST_DEVICE constexpr uint64_t LowBits(int bits) {
  return ~uint64_t{0} >> (64 - bits);
}

class BinaryCode {
 public:
  // Where one block's bits lie in the hash.
  struct Block {
    int lowest_bit;
    int bits;
  };

  BinaryCode() = default;
  // `strategy` is "succession" or "skip". Throws on an impossible code.
  BinaryCode(int64_t length, int64_t t, std::string_view strategy);

  int length() const { return length_; }
  BHE_HOST_DEVICE bool skips() const { return skips_; }
  BHE_HOST_DEVICE int num_blocks() const {
    return skips_ ? t_ + 1 : (length_ + t_ - 1) / t_;
  }

  BHE_HOST_DEVICE Block block(int m) const {
    if (skips_) {
      const int highest_bit = length_ - 1 - m;
      return {highest_bit % (t_ + 1), highest_bit / (t_ + 1) + 1};
    }
    const int remaining = length_ - m * t_;
    const int bits = remaining < t_ ? remaining : t_;
    return {remaining - bits, bits};
  }

  // kSkips must equal skips(). As a template argument it leaves the body free
  // of branches, so that a loop over hashes vectorizes.
  template <bool kSkips>
  BHE_HOST_DEVICE uint64_t Index(uint64_t hash, Block block) const {
    uint64_t x = hash >> block.lowest_bit;
    if constexpr (kSkips) {
      for (int step = 0; step < kPackSteps; ++step) {
        x &= pack_masks_[step];
        x |= x >> pack_shifts_[step];
      }
    }
    return x & LowBits(block.bits);
  }

 private:
  // A skip block's bits are packed together by joining neighbouring groups,
  // which doubles their size at each step; a block has at most 2^5 bits.
  static constexpr int kPackSteps = 5;

  int length_ = 1;
  int t_ = 1;
  bool skips_ = false;
  uint64_t pack_masks_[kPackSteps] = {};
  uint64_t pack_shifts_[kPackSteps] = {};
};

}  // namespace bhe

#endif  // BHE_CORE_HASHED_BINARY_CODE_H_
