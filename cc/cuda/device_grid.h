// The grid of a GPU. Include grid.h, which explains it.
#ifndef BHE_CUDA_DEVICE_GRID_H_
#define BHE_CUDA_DEVICE_GRID_H_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#define BHE_DEVICE __device__
#define BHE_UNROLL _Pragma("unroll")

// Lets a kernel index the arrays of its argument with no copy for each thread.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define BHE_GRID_CONSTANT __grid_constant__
#else
#define BHE_GRID_CONSTANT
#endif

namespace bhe::cuda {

// Throws unless `error` is success.
void Check(cudaError_t error);

inline cudaStream_t Native(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.handle());
}

template <typename Shared>
struct Team {
  template <typename Phase>
  __device__ void Each(const Phase& phase) const {
    phase(threadIdx.x, *shared_);
    __syncthreads();
  }
  // The same, and tells every thread whether any returned true.
  template <typename Phase>
  __device__ bool Any(const Phase& phase) const {
    return __syncthreads_or(phase(threadIdx.x, *shared_));
  }

  Shared* shared_;
};

template <typename Kernel>
__global__ void __launch_bounds__(kThreads)
    RunTiles(const BHE_GRID_CONSTANT Kernel kernel, int64_t first_tile) {
  __shared__ typename Kernel::Shared shared;
  kernel(Team<typename Kernel::Shared>{&shared}, first_tile + blockIdx.x);
}

// Queues `kernel` for each tile from 0 to `tiles - 1`.
template <typename Kernel>
void Launch(const Stream& stream, int64_t tiles, const Kernel& kernel) {
  constexpr int64_t kMaxGrid = int64_t{1} << 30;
  for (int64_t first = 0; first < tiles; first += kMaxGrid) {
    const auto grid = static_cast<unsigned>(std::min(kMaxGrid, tiles - first));
    RunTiles<<<grid, kThreads, 0, Native(stream)>>>(kernel, first);
    Check(cudaGetLastError());
  }
}

__device__ inline int CountBits(uint32_t word) { return __popc(word); }

// It may give a stale value.
template <typename T>
__device__ T AtomicLoad(const T* from) {
  return __ldca(from);
}

__device__ inline void AtomicOr(uint32_t* to, uint32_t bits) {
  atomicOr(to, bits);
}

__device__ inline void AtomicMax(int32_t* to, int32_t value) {
  atomicMax(to, value);
}

// Returns the old value.
template <typename T>
__device__ T AtomicAdd(T* to, T value) {
  return atomicAdd(to, value);
}

// `to` is in global memory, and aligned as a pack.
template <typename T, int kSize>
__device__ void AtomicAddPack(T* to, const Pack<T, kSize>& pack) {
  const T* const v = pack.values;
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (sizeof(T) == 4 && kSize == 4) {
    atomicAdd(reinterpret_cast<float4*>(to),
              make_float4(v[0], v[1], v[2], v[3]));
  } else
#endif
  {
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) atomicAdd(to + i, v[i]);
  }
}

}  // namespace bhe::cuda

#endif  // BHE_CUDA_DEVICE_GRID_H_
