// Moving rows 16 bytes at a time, with adjacent threads on adjacent packs.
#ifndef BHE_CUDA_PACKS_H_
#define BHE_CUDA_PACKS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "cc/cuda/grid.h"

namespace bhe::cuda {

inline constexpr int kPackBytes = 16;

inline bool Aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kPackBytes == 0;
}

// Calls `body` with the number of values in a pack, as a constant: 16 bytes of
// them if all rows of the matrices start at a multiple of that, and else 1.
template <typename T, typename Body>
void WithPackSize(int64_t width, std::initializer_list<const T*> matrices,
                  const Body& body) {
  constexpr int kFull = kPackBytes / sizeof(T);
  if (width % kFull == 0 &&
      std::all_of(matrices.begin(), matrices.end(), Aligned)) {
    body(std::integral_constant<int, kFull>{});
  } else {
    body(std::integral_constant<int, 1>{});
  }
}

template <int kSize, typename T>
BHE_DEVICE Pack<T, kSize> Load(const T* from) {
  return *reinterpret_cast<const Pack<T, kSize>*>(from);
}

template <int kSize, typename T>
BHE_DEVICE void Store(T* to, const Pack<T, kSize>& pack) {
  *reinterpret_cast<Pack<T, kSize>*>(to) = pack;
}

template <int kSize, typename T>
BHE_DEVICE Pack<T, kSize> Filled(T value) {
  Pack<T, kSize> pack;
  BHE_UNROLL
  for (int i = 0; i < kSize; ++i) pack.values[i] = value;
  return pack;
}

template <int kSize, typename T>
BHE_DEVICE Pack<T, kSize> operator+(Pack<T, kSize> a, const Pack<T, kSize>& b) {
  BHE_UNROLL
  for (int i = 0; i < kSize; ++i) a.values[i] += b.values[i];
  return a;
}

template <int kSize, typename T>
BHE_DEVICE Pack<T, kSize> operator*(Pack<T, kSize> a, const Pack<T, kSize>& b) {
  BHE_UNROLL
  for (int i = 0; i < kSize; ++i) a.values[i] *= b.values[i];
  return a;
}

// Cuts a team into groups of lanes. A group works on one vector at a time.
class Lanes {
 public:
  // As many lanes as a vector has `packs`, up to `most`, as a power of two.
  Lanes(int64_t packs, int most) {
    while (count() < packs && count() < most) ++bits_;
  }

  BHE_HOST_DEVICE int count() const { return 1 << bits_; }
  BHE_HOST_DEVICE int groups() const { return kThreads >> bits_; }
  BHE_DEVICE int lane(int thread) const { return thread & (count() - 1); }
  BHE_DEVICE int group(int thread) const { return thread >> bits_; }

 private:
  int bits_ = 0;
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_PACKS_H_
