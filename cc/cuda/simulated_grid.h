// A grid played by one processor, for tests. Include grid.h, which explains it.
//
// Tiles and threads run in another order each time, and shared memory starts as
// rubbish, so a kernel that relies on either goes wrong. Threads never overlap,
// so a missing atomic shows only on the grid of threaded_grid.h.
#ifndef BHE_CUDA_SIMULATED_GRID_H_
#define BHE_CUDA_SIMULATED_GRID_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "cc/cuda/simulated_memory.h"

#define BHE_DEVICE
#define BHE_UNROLL

namespace bhe::cuda {

inline thread_local std::minstd_rand simulated_order;

template <typename Shared>
struct Team {
  template <typename Phase>
  void Each(const Phase& phase) const {
    const unsigned stride = simulated_order() | 1, start = simulated_order();
    for (unsigned i = 0; i < kThreads; ++i) {
      phase(static_cast<int>((start + i * stride) % kThreads), *shared_);
    }
  }
  template <typename Phase>
  bool Any(const Phase& phase) const {
    bool any = false;
    Each([&](int thread, Shared& shared) { any |= phase(thread, shared); });
    return any;
  }

  Shared* shared_;
};

template <typename Kernel>
void Launch(const Stream&, int64_t tiles, const Kernel& kernel) {
  std::vector<int64_t> order(tiles);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), simulated_order);
  const SimulatedMemory::Access access;
  for (const int64_t tile : order) {
    typename Kernel::Shared shared;
    std::memset(&shared, 0x7B, sizeof(shared));
    kernel(Team<typename Kernel::Shared>{&shared}, tile);
  }
}

inline int CountBits(uint32_t word) { return __builtin_popcount(word); }

template <typename T>
T AtomicLoad(const T* from) {
  return *from;
}

inline void AtomicOr(uint32_t* to, uint32_t bits) { *to |= bits; }

inline void AtomicMax(int32_t* to, int32_t value) {
  *to = std::max(*to, value);
}

template <typename T>
T AtomicAdd(T* to, T value) {
  return std::exchange(*to, *to + value);
}

template <typename T, int kSize>
void AtomicAddPack(T* to, const Pack<T, kSize>& pack) {
  // As a pack, so that the sanitizer checks the alignment.
  auto& sum = *reinterpret_cast<Pack<T, kSize>*>(to);
  for (int i = 0; i < kSize; ++i) sum.values[i] += pack.values[i];
}

}  // namespace bhe::cuda

#endif  // BHE_CUDA_SIMULATED_GRID_H_
