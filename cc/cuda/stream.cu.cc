#include "cc/cuda/stream.h"

#include <cstring>
#include <stdexcept>
#include <string>

#include "cc/cuda/grid.h"

namespace bhe::cuda {

#ifdef __CUDACC__

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed for it.
  std::string message = "CUDA failed: ";
  message += cudaGetErrorString(error);
  if (error == cudaErrorInsufficientDriver ||
      error == cudaErrorNoKernelImageForDevice ||
      error == cudaErrorUnsupportedPtxVersion) {
    message += ". tensorflow_bhe was compiled by CUDA " +
               std::to_string(CUDART_VERSION / 1000) +
               "; rebuild it with an nvcc that suits this GPU and driver, and "
               "with the GPU in BHE_CUDA_ARCHS if you set that, or with "
               "BHE_CUDA=0";
  }
  throw std::runtime_error(message);
}

void Stream::Zero(void* memory, int64_t bytes) const {
  if (bytes > 0) Check(cudaMemsetAsync(memory, 0, bytes, Native(*this)));
}

void Stream::Copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0)
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Native(*this)));
}

void Stream::Wait() const {
  ++waits_;
  Check(cudaStreamSynchronize(Native(*this)));
}

#else

void Stream::Zero(void* memory, int64_t bytes) const {
  const SimulatedMemory::Access access;
  if (bytes > 0) std::memset(memory, 0, bytes);
}

void Stream::Copy(void* to, const void* from, int64_t bytes) const {
  const SimulatedMemory::Access access;
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void Stream::Wait() const { ++waits_; }

#endif

}  // namespace bhe::cuda
