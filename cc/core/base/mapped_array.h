// A large array in pages of its own. It grows without a copy, only what has
// been written takes memory, and what it gives up goes back to the system.
#ifndef BHE_CORE_BASE_MAPPED_ARRAY_H_
#define BHE_CORE_BASE_MAPPED_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "cc/core/base/executor.h"

namespace bhe {

class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() { Resize(0); }

  void* data() const { return data_; }
  // Keeps the contents; new pages read as zeros. Growing may move the data, or
  // throw std::bad_alloc and change nothing.
  void Resize(size_t bytes);

  // Gives back the pages below `end`, which are never read again. Those below
  // `begin` have had such a call.
  void Discard(const void* begin, const void* end);

  // Called with the bytes to be added. Tests use it to run out of memory.
  static inline void (*before_growth)(size_t) = nullptr;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Makes the pages of a range that is about to be written. Threads that came to
// them by writing would each clear the same huge page, and small ones would
// fault one by one. It is only advice: nothing depends on the answer.
void Populate(const Executor& executor, void* begin, void* end);

template <typename T>
class MappedArray {
 public:
  T* data() const { return static_cast<T*>(mapping_.data()); }
  void Resize(int64_t count) { mapping_.Resize(count * sizeof(T)); }
  void Discard(const T* begin, const T* end) { mapping_.Discard(begin, end); }

 private:
  Mapping mapping_;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_MAPPED_ARRAY_H_
