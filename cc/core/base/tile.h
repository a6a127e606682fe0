// Rows of any width in vector registers, with no scalar remainder and no masks.
//
// A tile's last register is moved back until it ends where the tile does. With
// 8 lanes, 20 columns are the registers 0..7, 8..15 and 12..19. The columns
// that two registers share get the same value in both, so storing twice is
// harmless.
#ifndef BHE_CORE_BASE_TILE_H_
#define BHE_CORE_BASE_TILE_H_

#include <cstdint>

#include "cc/core/base/simd.h"
#include "cc/core/base/streaming.h"

namespace bhe {

// kCount registers of kLanes values each, at first zeros. Memory need not be
// aligned.
template <typename T, int kLanes, int kCount>
class Tile {
 public:
  BHE_INLINE explicit Tile(int64_t columns) : last_(columns - kLanes) {}

  BHE_INLINE void Load(const T* from) {
    for (int k = 0; k < kCount; ++k) registers_[k] = *At(from, k);
  }
  BHE_INLINE void Add(const T* from) {
    for (int k = 0; k < kCount; ++k) registers_[k] += *At(from, k);
  }
  BHE_INLINE void Add(const Tile& other) {
    for (int k = 0; k < kCount; ++k) registers_[k] += other.registers_[k];
  }
  BHE_INLINE void Multiply(const T* from) {
    for (int k = 0; k < kCount; ++k) registers_[k] *= *At(from, k);
  }
  BHE_INLINE void Scale(T factor) {
    for (int k = 0; k < kCount; ++k) registers_[k] *= factor;
  }
  BHE_INLINE void Store(T* to) const {
    for (int k = 0; k < kCount; ++k) {
      *reinterpret_cast<InMemory*>(to + Offset(k)) = registers_[k];
    }
  }
  BHE_INLINE void Store(T* to, bool streams) const {
    if (!streams) return Store(to);
    for (int k = 0; k < kCount; ++k) Stream(registers_[k], to + Offset(k));
  }

 private:
  typedef T Vector __attribute__((vector_size(kLanes * sizeof(T))));
  typedef Vector InMemory __attribute__((aligned(sizeof(T))));

  BHE_INLINE int64_t Offset(int k) const {
    return k > 0 && k == kCount - 1 ? last_ : k * kLanes;
  }
  BHE_INLINE const InMemory* At(const T* from, int k) const {
    return reinterpret_cast<const InMemory*>(from + Offset(k));
  }

  int64_t last_;
  Vector registers_[kCount] = {};
};

// A row as whole tiles of four registers, if kWide, then one tile of kLast.
template <typename T, int kLanes, int kLast, bool kWide>
struct Tiling {
  static constexpr int kWhole = 4 * kLanes;

  // Calls `body(tile, first_column)` for each tile.
  template <typename Body>
  BHE_INLINE void ForEach(const Body& body) const {
    int64_t column = 0;
    for (; kWide && column + kWhole + kLanes <= width; column += kWhole) {
      body(Tile<T, kLanes, 4>(kWhole), column);
    }
    body(Tile<T, kLanes, kLast>(width - column), column);
  }

  int64_t width;
};

// Calls `body(tiling)`, with the Tiling for rows of `width` >= 1 values and
// registers of at most kBytes.
template <typename T, int kBytes, bool kWide = true, typename Body>
BHE_INLINE inline void WithTiling(int64_t width, const Body& body) {
  constexpr int kLanes = kBytes / sizeof(T);
  if constexpr (kLanes > 1) {
    if (width < kLanes) return WithTiling<T, kBytes / 2, false>(width, body);
  }
  const int64_t last = (width - kLanes) % (4 * kLanes) + kLanes;
  if (last == kLanes) return body(Tiling<T, kLanes, 1, kWide>{width});
  if (last <= 2 * kLanes) return body(Tiling<T, kLanes, 2, kWide>{width});
  if constexpr (kWide) {
    if (last <= 3 * kLanes) return body(Tiling<T, kLanes, 3, kWide>{width});
    if (last <= 4 * kLanes) return body(Tiling<T, kLanes, 4, kWide>{width});
    body(Tiling<T, kLanes, 5, kWide>{width});
  }
}

// The same, compiled for `isa`. Loops over rows belong inside `body`.
template <typename T, typename Body>
void DispatchTiled(Isa isa, int64_t width, const Body& body) {
  // Doubles are rare, and their widest loops would be a twentieth of the build.
  Dispatch<sizeof(T) <= 4>(isa, [&](auto bytes) BHE_INLINE {
    WithTiling<T, decltype(bytes)::value>(width, body);
  });
}

// to += factor * from, over `count` adjacent runs of the tiling's width.
template <typename Tiling, typename T>
BHE_INLINE inline void AddScaled(const Tiling tiling, int count, const T* from,
                                 T factor, T* to) {
  for (; count > 0; --count, from += tiling.width, to += tiling.width) {
    tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
      tile.Load(from + column);
      tile.Scale(factor);
      tile.Add(to + column);
      tile.Store(to + column);
    });
  }
}

inline constexpr int kCacheLine = 64;

// In a matrix that stays in the nearer caches, prefetching only adds work.
template <typename T>
constexpr bool WorthPrefetching(int64_t rows, int64_t width) {
  return rows * width * sizeof(T) > (1 << 20);
}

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

#endif  // BHE_CORE_BASE_TILE_H_
