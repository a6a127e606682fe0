// A multiset of floats above zero, which finds the one of a given rank without
// visiting them all. Equal floats take the memory of one.
#ifndef BHE_CORE_BLOCKS_TALLY_H_
#define BHE_CORE_BLOCKS_TALLY_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace bhe {

class Tally {
 public:
  int64_t size() const { return size_; }
  // A count may go below 0, if a later call makes up for that.
  void Add(float value, int64_t count = 1);
  // `place` is from 1 to size(), and no count may be below 0.
  float Largest(int64_t place) const;
  // Takes out at least this share of the different floats, and calls
  // `take(value, count)` for each. Nothing may be added afterwards.
  void Drain(double share, const std::function<void(float, int64_t)>& take);

 private:
  // Floats above zero are in the order of their bits.
  // The floats that share their upper 16 bits, in a hash table. An entry is 0,
  // or a count times kOne plus 1 more than the lower bits.
  struct Bin {
    uint64_t& EntryOf(uint32_t bits);
    void Rebuild();

    std::vector<uint64_t> entries;
    int64_t used = 0;
    int64_t size = 0;
  };
  static constexpr uint64_t kOne = 1 << 17;
  static int64_t CountOf(uint64_t entry) {
    return static_cast<int64_t>(entry) >> 17;
  }

  // By exponent, and then by the next 7 bits.
  std::array<std::unique_ptr<std::array<Bin, 128>>, 256> bins_;
  int64_t size_ = 0;
  // The entries in use, and the first bin that Drain has not emptied.
  int64_t used_ = 0;
  uint32_t drained_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_TALLY_H_
