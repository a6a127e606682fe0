#include "cc/core/base/mapped_array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "cc/core/base/huge_pages.h"

namespace bhe {
namespace {

// Below this, a half-used huge page would be a large share of the array.
constexpr size_t kHugeFrom = 8 * kHugePage;

size_t RoundUp(size_t value, size_t unit) {
  return (value + unit - 1) / unit * unit;
}

// Fresh pages. Huge pages survive a move only between aligned addresses.
char* Map(size_t size) {
  const size_t slack = size >= kHugeFrom ? kHugePage : 0;
  void* const mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* const start = static_cast<char*>(mapped);
  if (slack == 0) return start;
  const auto address = reinterpret_cast<uintptr_t>(start);
  const size_t before = RoundUp(address, kHugePage) - address;
  if (before > 0) munmap(start, before);
  munmap(start + before + size, slack - before);
  return start + before;
}

}  // namespace

void Populate(const Executor& executor, void* begin, void* end) {
  constexpr int kPopulateWrite = 23;  // Older headers lack the name.
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t first = RoundUp(reinterpret_cast<uintptr_t>(begin), page);
  const size_t last = reinterpret_cast<uintptr_t>(end);
  if (last < first + 16 * page) return;  // Not worth a call of the system.
  const size_t base = first / kHugePage * kHugePage;
  executor.Run(RoundUp(last - base, kHugePage) / kHugePage,
               executor.ThreadsFor(last - first), [&](int64_t index) {
                 const size_t start = base + index * kHugePage;
                 const size_t from = std::max(start, first);
                 madvise(reinterpret_cast<void*>(from),
                         std::min(start + kHugePage, last) - from,
                         kPopulateWrite);
               });
}

void Mapping::Discard(const void* begin, const void* end) {
  const auto below = [&](const void* address) {
    return (static_cast<const char*>(address) - data_) / kHugePage * kHugePage;
  };
  if (below(end) > below(begin))
    madvise(data_ + below(begin), below(end) - below(begin), MADV_DONTNEED);
}

void Mapping::Resize(size_t bytes) {
  const size_t size = RoundUp(bytes, sysconf(_SC_PAGESIZE));
  if (size < size_) {
    munmap(data_ + size, size_ - size);
    if (size == 0) data_ = nullptr;
  } else if (size > size_) {
    if (before_growth != nullptr) before_growth(size - size_);
    char* const data = Map(size);
    if (size_ > 0 && mremap(data_, size_, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                            data) == MAP_FAILED) {
      munmap(data, size);
      throw std::bad_alloc();
    }
    // For the whole range: mremap cannot move one whose pages differ in advice.
    if (size >= kHugeFrom) madvise(data, size, MADV_HUGEPAGE);
    data_ = data;
  }
  size_ = size;
}

}  // namespace bhe
