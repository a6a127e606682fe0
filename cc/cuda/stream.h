// Where the CUDA kernels run and find scratch memory. This header, and those of
// the launchers, need no CUDA toolkit.
#ifndef BHE_CUDA_STREAM_H_
#define BHE_CUDA_STREAM_H_

#include <cstdint>
#include <functional>
#include <utility>

namespace bhe::cuda {

// A failure of CUDA itself is thrown as std::runtime_error.
class Stream {
 public:
  // Gives device memory, aligned to 16 bytes, that stays valid for the work
  // which is queued while this object lives; or throws std::bad_alloc.
  using Allocate = std::function<void*(int64_t bytes)>;

  // `handle` is a cudaStream_t.
  Stream(void* handle, Allocate allocate)
      : handle_(handle), allocate_(std::move(allocate)) {}

  void* handle() const { return handle_; }

  template <typename T>
  T* Scratch(int64_t count) const {
    return static_cast<T*>(allocate_(count * sizeof(T)));
  }
  template <typename T>
  T* ZeroedScratch(int64_t count) const {
    T* const scratch = Scratch<T>(count);
    Zero(scratch, count * sizeof(T));
    return scratch;
  }

  // These two are only queued. Either side of a copy may be the host.
  void Zero(void* memory, int64_t bytes) const;
  void Copy(void* to, const void* from, int64_t bytes) const;

  // Blocks until all that was queued is done.
  void Wait() const;
  int64_t waits() const { return waits_; }

  // Waits.
  template <typename T>
  T Fetch(const T* value) const {
    T copy;
    Copy(&copy, value, sizeof(T));
    Wait();
    return copy;
  }

 private:
  void* handle_;
  Allocate allocate_;
  mutable int64_t waits_ = 0;
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_STREAM_H_
