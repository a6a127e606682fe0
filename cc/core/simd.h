// One loop, compiled for several instruction sets and chosen at run time.
//
// Dispatch(isa, body) inlines `body` into a function built for `isa`, so the
// library needs no -m flags and loads on any processor. The build turns off
// fused multiply-adds, which makes every instruction set give the same bits.
#ifndef BHE_CORE_SIMD_H_
#define BHE_CORE_SIMD_H_

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

// For all that a dispatched body calls: what is not inlined runs as portable
// code. GCC's `flatten` would be enough; Clang's stops at the first level.
#define BHE_INLINE __attribute__((always_inline))

namespace bhe {

enum class Isa { kPortable, kAvx2, kAvx512 };

const char* IsaName(Isa isa);

// What this processor runs, from the narrowest to the widest.
std::vector<Isa> SupportedIsas();

// The one named by the environment variable BHE_SIMD, else the widest. Throws
// if the variable names one that this processor lacks.
Isa ActiveIsa();

template <int kBytes>
using VectorBytes = std::integral_constant<int, kBytes>;

namespace internal {

#if defined(__x86_64__)
template <typename Body>
__attribute__((target("avx512f,avx512dq,avx512vl,avx512bw"),
               flatten)) void RunAvx512(const Body& body) {
  body(VectorBytes<64>{});
}

template <typename Body>
__attribute__((target("avx2"), flatten)) void RunAvx2(const Body& body) {
  body(VectorBytes<32>{});
}
#endif

template <typename Body>
__attribute__((flatten)) void RunPortable(const Body& body) {
  body(VectorBytes<16>{});
}

}  // namespace internal

// Calls `body(VectorBytes<n>{})`, with the size of a register of `isa`.
template <typename Body>
void Dispatch([[maybe_unused]] Isa isa, const Body& body) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return internal::RunAvx512(body);
  if (isa == Isa::kAvx2) return internal::RunAvx2(body);
#endif
  internal::RunPortable(body);
}

// Calls `body(std::true_type{})` or `body(std::false_type{})`.
template <typename Body>
void WithConstant(bool value, const Body& body) {
  value ? body(std::true_type{}) : body(std::false_type{});
}

// kCount registers of kLanes values each: adjacent columns of one row. Memory
// need not be aligned.
template <typename T, int kLanes, int kCount>
class Tile {
 public:
  BHE_INLINE void Load(const T* from) {
    for (int k = 0; k < kCount; ++k) parts_[k] = At(from)[k];
  }
  BHE_INLINE void Add(const T* from) {
    for (int k = 0; k < kCount; ++k) parts_[k] += At(from)[k];
  }
  BHE_INLINE void Multiply(const T* from) {
    for (int k = 0; k < kCount; ++k) parts_[k] *= At(from)[k];
  }
  BHE_INLINE void Scale(T factor) {
    for (int k = 0; k < kCount; ++k) parts_[k] *= factor;
  }
  BHE_INLINE void Store(T* to) const {
    for (int k = 0; k < kCount; ++k) {
      reinterpret_cast<InMemory*>(to)[k] = parts_[k];
    }
  }

 private:
  typedef T Vector __attribute__((vector_size(kLanes * sizeof(T))));
  typedef Vector InMemory __attribute__((aligned(sizeof(T))));

  BHE_INLINE static const InMemory* At(const T* from) {
    return reinterpret_cast<const InMemory*>(from);
  }

  Vector parts_[kCount];
};

namespace internal {

template <typename T, int kLanes, int kValues, typename Body>
BHE_INLINE inline void TailTiles(int64_t width, const Body& body) {
  if (width & kValues) {
    constexpr int kUsed = kValues < kLanes ? kValues : kLanes;
    body(Tile<T, kUsed, kValues / kUsed>{}, width & ~int64_t{2 * kValues - 1});
  }
  if constexpr (kValues > 1) {
    if (width & (kValues - 1)) TailTiles<T, kLanes, kValues / 2>(width, body);
  }
}

}  // namespace internal

// Covers columns [0, width) exactly, by calls of `body(tile, first_column)`:
// whole tiles first, then one tile for each set bit of what remains.
template <typename T, int kBytes, typename Body>
BHE_INLINE inline void ForEachTile(int64_t width, const Body& body) {
  constexpr int kLanes = kBytes / sizeof(T);
  constexpr int kCount = 4;
  constexpr int kValues = kCount * kLanes;
  for (int64_t column = 0; column + kValues <= width; column += kValues) {
    body(Tile<T, kLanes, kCount>{}, column);
  }
  internal::TailTiles<T, kLanes, kValues / 2>(width, body);
}

inline constexpr int kCacheLine = 64;

// Asks for the start of a row; past that the hardware follows by itself. Any
// `row` is safe, since nothing is read.
template <typename T>
BHE_INLINE inline void PrefetchRow(const T* matrix, int64_t row,
                                   int64_t width) {
  const int64_t bytes = width * sizeof(T);
  const uintptr_t start = reinterpret_cast<uintptr_t>(matrix) + row * bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(start));
  if (bytes > kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + kCacheLine));
  }
}

}  // namespace bhe

#endif  // BHE_CORE_SIMD_H_
