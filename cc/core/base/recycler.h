// Large arrays that each step makes and drops again.
//
// malloc tends to give such an array back to the system, and clearing fresh
// pages for the next one takes longer than the lookup that fills them. So the
// process keeps the last few that were dropped, up to kMostKeptBytes.
#ifndef BHE_CORE_BASE_RECYCLER_H_
#define BHE_CORE_BASE_RECYCLER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace bhe {

inline constexpr size_t kMostKeptBytes = 64 << 20;

// Whether an array of this size is kept.
constexpr bool IsRecycled(size_t bytes) {
  return bytes >= 1 << 19 && bytes <= kMostKeptBytes / 2;
}

// Aligned to a cache line, and holding rubbish. Throws std::bad_alloc.
void* TakeRecycled(size_t bytes);
void Recycle(void* memory) noexcept;

struct Recycling {
  void operator()(void* memory) const { Recycle(memory); }
};
template <typename T>
using Scratch = std::unique_ptr<T[], Recycling>;

// An array of any size, holding rubbish.
template <typename T>
Scratch<T> MakeScratch(int64_t count) {
  static_assert(std::is_trivial_v<T>);
  return Scratch<T>(static_cast<T*>(TakeRecycled(count * sizeof(T))));
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_RECYCLER_H_
