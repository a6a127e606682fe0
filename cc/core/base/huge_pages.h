// malloc often hands out a large array as fresh pages, and faulting those in
// 4 KiB at a time takes several times longer than the lookup that fills them.
#ifndef BHE_CORE_BASE_HUGE_PAGES_H_
#define BHE_CORE_BASE_HUGE_PAGES_H_

#include <sys/mman.h>

#include <cstdint>

namespace bhe {

inline constexpr uintptr_t kHugePage = 2 << 20;

// Asks for huge pages under an array that is about to be written whole. It is
// only advice: nothing depends on the answer.
template <typename T>
void PreferHugePages([[maybe_unused]] T* array, [[maybe_unused]] int64_t size) {
#ifdef MADV_HUGEPAGE
  const auto start = reinterpret_cast<uintptr_t>(array);
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + size * sizeof(T)) / kHugePage * kHugePage;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_HUGE_PAGES_H_
