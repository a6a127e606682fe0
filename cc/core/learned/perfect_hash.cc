#include "cc/core/learned/perfect_hash.h"

#include <algorithm>
#include <vector>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

class Cells {
 public:
  explicit Cells(int64_t count) : count_(count), taken_(count / 64 + 1) {}

  // Takes a cell for each hash, or none.
  bool Take(const uint64_t* hashes, int64_t size, uint16_t pilot) {
    // Most pilots fail, and a test of all hashes at once is easy to predict.
    uint64_t clash = 0;
    for (int64_t i = 0; i < size; ++i)
      clash |= IsTaken(CellOf(hashes[i], pilot, count_));
    if (clash) return false;
    for (int64_t i = 0; i < size; ++i) {
      const int64_t cell = CellOf(hashes[i], pilot, count_);
      if (IsTaken(cell)) {
        while (--i >= 0) Flip(CellOf(hashes[i], pilot, count_));
        return false;
      }
      Flip(cell);
    }
    return true;
  }

 private:
  uint64_t IsTaken(uint64_t cell) const {
    return taken_[cell / 64] >> cell % 64 & 1;
  }
  void Flip(uint64_t cell) { taken_[cell / 64] ^= uint64_t{1} << cell % 64; }

  int64_t count_;
  std::vector<uint64_t> taken_;
};

}  // namespace

bool FindPilots(const uint64_t* hashes, int64_t count, uint16_t* pilots) {
  if (CellsFor(count) > INT32_MAX)
    Refuse(count, " keys are too many for a perfect hash");
  const int64_t buckets = PilotsFor(count);
  // Bucket b has the hashes from starts[b] to starts[b + 1].
  std::vector<int32_t> starts(buckets + 1);
  for (int64_t i = 0; i < count; ++i) ++starts[Scale(hashes[i] >> 32, buckets)];
  const int32_t largest = *std::max_element(starts.begin(), starts.end());
  for (int64_t b = 1; b <= buckets; ++b) starts[b] += starts[b - 1];
  std::vector<uint64_t> dealt(count);
  for (int64_t i = 0; i < count; ++i)
    dealt[--starts[Scale(hashes[i] >> 32, buckets)]] = hashes[i];
  // No pilot would place so many, and each size is a pass over the buckets.
  if (largest > 64) return false;

  // The largest buckets go first, while most cells are free.
  Cells cells(CellsFor(count));
  std::fill_n(pilots, buckets, 0);
  for (int32_t size = largest; size > 0; --size) {
    for (int64_t b = 0; b < buckets; ++b) {
      if (starts[b + 1] - starts[b] != size) continue;
      while (!cells.Take(&dealt[starts[b]], size, pilots[b])) {
        if (++pilots[b] == 0) return false;
      }
    }
  }
  return true;
}

}  // namespace bhe
