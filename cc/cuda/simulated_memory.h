// The memory of a simulated GPU. As on a real one, host code that touches it
// crashes: its pages are open only while a kernel or a copy runs.
#ifndef BHE_CUDA_SIMULATED_MEMORY_H_
#define BHE_CUDA_SIMULATED_MEMORY_H_

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <unordered_set>

namespace bhe::cuda {

// One allocation, full of rubbish. It belongs to the thread that made it.
class SimulatedMemory {
 public:
  // Opens all of this thread's allocations for as long as it lives.
  struct Access {
    Access() { ProtectAll(PROT_READ | PROT_WRITE); }
    ~Access() { ProtectAll(PROT_NONE); }
  };

  explicit SimulatedMemory(int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    size_ = (bytes / page + 1) * page;
    data_ = static_cast<char*>(std::aligned_alloc(page, size_));
    if (data_ == nullptr) throw std::bad_alloc();
    std::memset(data_, 0x7B, bytes);
    ASAN_POISON_MEMORY_REGION(data_ + bytes, size_ - bytes);
    Protect(PROT_NONE);
    live_.insert(this);
  }
  SimulatedMemory(const SimulatedMemory&) = delete;
  ~SimulatedMemory() {
    live_.erase(this);
    Protect(PROT_READ | PROT_WRITE);
    std::free(data_);
  }

  void* data() const { return data_; }

 private:
  void Protect(int rights) const {
    if (mprotect(data_, size_, rights) != 0) std::abort();
  }
  static void ProtectAll(int rights) {
    for (const SimulatedMemory* memory : live_) memory->Protect(rights);
  }

  static inline thread_local std::unordered_set<const SimulatedMemory*> live_;
  char* data_;
  int64_t size_;
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_SIMULATED_MEMORY_H_
