// How the kernels are written, so that they also run on a simulated grid.
//
// A kernel is a value with a type `Shared` and an `operator()(team, tile)`. A
// team, which CUDA calls a thread block, works on one tile in phases:
//
//   team.Each([=](int thread, Shared& shared) { ... });
//
// runs the phase on every thread and then meets at a barrier. Phases capture by
// value, and only they can reach shared memory. So what lies between them is
// the same for all threads, and one processor can play a team by taking each
// phase's threads in turn. nvcc gets device_grid.h, and any other compiler
// simulated_grid.h or threaded_grid.h; no other kernel code differs.
#ifndef BHE_CUDA_GRID_H_
#define BHE_CUDA_GRID_H_

#include <cstdint>

#include "cc/core/base/host_device.h"
#include "cc/cuda/stream.h"

namespace bhe::cuda {

inline constexpr int kThreads = 256;

// What one thread loads or stores at once.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T values[kSize];
};

}  // namespace bhe::cuda

#ifdef __CUDACC__
#include "cc/cuda/device_grid.h"
#elif defined(BHE_THREADED_GRID)
#include "cc/cuda/threaded_grid.h"
#else
#include "cc/cuda/simulated_grid.h"
#endif

namespace bhe::cuda {

BHE_HOST_DEVICE constexpr int64_t Min(int64_t a, int64_t b) {
  return a < b ? a : b;
}
BHE_HOST_DEVICE constexpr int64_t Max(int64_t a, int64_t b) {
  return a > b ? a : b;
}
BHE_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

template <typename Body>
struct ForEachKernel {
  struct Shared {};

  BHE_DEVICE void operator()(const Team<Shared>& team, int64_t tile) const {
    team.Each([=](int thread, Shared&) {
      const int64_t i = tile * kThreads + thread;
      if (i < count) body(i);
    });
  }

  int64_t count;
  Body body;
};

// Queues `body(0)` to `body(count - 1)`, each on a thread of its own.
template <typename Body>
void ForEach(const Stream& stream, int64_t count, const Body& body) {
  Launch(stream, CeilDiv(count, kThreads), ForEachKernel<Body>{count, body});
}

}  // namespace bhe::cuda

#endif  // BHE_CUDA_GRID_H_
