// A GPU for the tests and the benchmark, or its stand-in where device.cu.cc is
// not compiled by nvcc.
#ifndef BHE_TESTS_CUDA_DEVICE_H_
#define BHE_TESTS_CUDA_DEVICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cc/cuda/lookup.h"
#include "cc/cuda/stream.h"

namespace bhe::testing {

// Its memory lasts as long as it does. Each array is an allocation of its own,
// of the exact size and full of rubbish, so that a sanitizer sees any overrun.
class Device {
 public:
  // With `askew`, arrays other than scratch are not aligned to 16 bytes.
  explicit Device(bool askew = false);

  static std::string Name();
  // How long the work that `queue` puts on the stream takes.
  double Seconds(const std::function<void()>& queue) const;

  const cuda::Stream& stream() const { return stream_; }

  template <typename T>
  T* New(int64_t count) {
    return static_cast<T*>(Allocate((count + askew_) * sizeof(T))) + askew_;
  }

  template <typename T>
  T* Put(const T* values, int64_t count) {
    if (values == nullptr) return nullptr;
    T* const copy = New<T>(count);
    stream_.Copy(copy, values, count * sizeof(T));
    stream_.Wait();
    return copy;
  }
  template <typename T>
  T* Put(const std::vector<T>& values) {
    return Put(values.data(), values.size());
  }

  template <typename T>
  cuda::Inputs<T> Put(const LookupInputs<T>& host) {
    const Keys& keys = host.keys;
    return {Put(host.matrix, host.matrix_rows * host.width),
            host.matrix_rows,
            host.width,
            {Put(keys.values, keys.count), keys.count,
             Put(keys.features, keys.feature_period), keys.feature_period,
             keys.mask ? Put(&*keys.mask, 1) : nullptr},
            {host.bags.count, Put(host.bags.splits, host.bags.count + 1),
             host.bags.size},
            Put(host.weights, keys.count)};
  }

  template <typename T>
  std::vector<T> Get(const T* values, int64_t count) const {
    std::vector<T> copy(count);
    stream_.Copy(copy.data(), values, count * sizeof(T));
    stream_.Wait();
    return copy;
  }

 private:
  void* Allocate(int64_t bytes);

  bool askew_;
  std::vector<std::shared_ptr<void>> memory_;
  std::shared_ptr<void> handle_;
  cuda::Stream stream_;
};

}  // namespace bhe::testing

#endif  // BHE_TESTS_CUDA_DEVICE_H_
