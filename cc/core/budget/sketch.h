#ifndef BHE_CORE_BUDGET_SKETCH_H_
#define BHE_CORE_BUDGET_SKETCH_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/base/hash.h"
#include "cc/core/base/mapped_array.h"
#include "cc/core/store/key_range.h"

namespace bhe {

// How often the keys without a row have occurred: a count-min sketch with
// conservative updates. It never counts too few, until it saturates.
class Sketch {
 public:
  int64_t size() const { return size_; }
  uint16_t* data() const { return counters_.data(); }
  void Allocate(int64_t size) {
    counters_.Resize(size);
    size_ = size;
  }

  // A sketch of another size, which counts no key less than this one does.
  Sketch Resized(int64_t size) const {
    Sketch other;
    other.Allocate(size);
    for (int64_t i = 0; i < size_; ++i) {
      const auto first = static_cast<int64_t>(__int128_t{i} * size / size_);
      const auto last =
          static_cast<int64_t>((__int128_t{i + 1} * size - 1) / size_);
      for (int64_t k = first; data()[i] > 0 && k <= last; ++k)
        other.data()[k] = std::max(other.data()[k], data()[i]);
    }
    return other;
  }

  void Prefetch(uint64_t hash) const {
    __builtin_prefetch(&Counter(hash, 0));
    __builtin_prefetch(&Counter(hash, 1));
  }
  float Count(uint64_t hash) const {
    return std::min(Counter(hash, 0), Counter(hash, 1));
  }
  // What a key that has never occurred is counted as, on average.
  float Noise() const {
    constexpr int kProbes = 64;
    float sum = 0;
    for (int k = 1; size_ > 0 && k <= kProbes; ++k) sum += Count(k);
    return sum / kProbes;
  }
  // Threads may call it at once, in any order.
  void RaiseTo(uint64_t hash, float count) {
    const auto capped = static_cast<uint16_t>(std::min<float>(count, 0xFFFF));
    for (const int j : {0, 1}) {
      uint16_t* const counter = &Counter(hash, j);
      uint16_t old = __atomic_load_n(counter, __ATOMIC_RELAXED);
      while (old < capped &&
             !__atomic_compare_exchange_n(counter, &old, capped, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      }
    }
  }
  // Scales the same share of the counters as the range has of the keys.
  void Scale(float factor, KeyRange range) {
    for (int64_t i = At(range.begin); i < At(range.end); ++i)
      data()[i] *= factor;
  }
  // Makes this share of the pages for a sketch of `size`, ahead of Allocate.
  // Its first step would otherwise touch them all.
  void Prepare(const Executor& executor, int64_t size, double share) {
    counters_.Resize(size);
    const auto ready = static_cast<int64_t>(std::min(share, 1.) * size);
    if (ready <= prepared_) return;
    Populate(executor, data() + prepared_, data() + ready);
    prepared_ = ready;
  }

 private:
  int64_t At(int64_t position) const {
    return static_cast<int64_t>(__int128_t{position} * size_ / kPositions);
  }
  uint16_t& Counter(uint64_t hash, int j) const {
    return data()[bhe::Scale(Fmix64(hash) >> 32 * j, size_)];
  }

  MappedArray<uint16_t> counters_;
  int64_t size_ = 0;
  int64_t prepared_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_SKETCH_H_
