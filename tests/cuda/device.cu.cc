#include "tests/cuda/device.h"

#include <chrono>

#include "cc/cuda/grid.h"

namespace bhe::testing {

#ifdef __CUDACC__

using cuda::Check;

constexpr int kRubbish = 0x7B;

static std::shared_ptr<void> NewStream() {
  cudaStream_t stream;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return std::shared_ptr<CUstream_st>(stream, cudaStreamDestroy);
}

std::string Device::Name() {
  cudaDeviceProp properties;
  Check(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

void* Device::Allocate(int64_t bytes) {
  void* memory;
  Check(cudaMalloc(&memory, bytes));
  memory_.emplace_back(memory, cudaFree);
  if (bytes > 0)
    Check(cudaMemsetAsync(memory, kRubbish, bytes, cuda::Native(stream_)));
  return memory;
}

double Device::Seconds(const std::function<void()>& queue) const {
  cudaEvent_t events[2];
  for (cudaEvent_t& event : events) Check(cudaEventCreate(&event));
  Check(cudaEventRecord(events[0], cuda::Native(stream_)));
  queue();
  Check(cudaEventRecord(events[1], cuda::Native(stream_)));
  Check(cudaEventSynchronize(events[1]));
  float milliseconds;
  Check(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  for (cudaEvent_t event : events) Check(cudaEventDestroy(event));
  return milliseconds / 1e3;
}

#else

static std::shared_ptr<void> NewStream() { return nullptr; }

std::string Device::Name() { return "a simulated GPU"; }

void* Device::Allocate(int64_t bytes) {
  const auto memory = std::make_shared<cuda::SimulatedMemory>(bytes);
  memory_.push_back(memory);
  return memory->data();
}

double Device::Seconds(const std::function<void()>& queue) const {
  const auto start = std::chrono::steady_clock::now();
  queue();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

#endif

Device::Device(bool askew)
    : askew_(askew),
      handle_(NewStream()),
      stream_(handle_.get(), [this](int64_t n) { return Allocate(n); }) {}

}  // namespace bhe::testing
