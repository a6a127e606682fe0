// An output too large for the cache is best written past it. Its old contents
// are then not fetched, and it does not push out the rows that it is made from.
#ifndef BHE_CORE_BASE_STREAMING_H_
#define BHE_CORE_BASE_STREAMING_H_

#include <cstdint>
#include <cstring>

#include "cc/core/base/simd.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace bhe {

// The size of one streaming store, to which its address must be aligned.
inline constexpr int kStreamedBytes = 16;
// A cache larger than this is shared by many cores.
inline constexpr int64_t kMostCachedBytes = 32 << 20;

// Three quarters of the last cache, and at most kMostCachedBytes.
int64_t LeastStreamedBytes();

// Whether to stream an output of `size` values, in pieces of `width`.
template <typename T>
bool WorthStreaming(const T* output, int64_t size, int64_t width) {
  return size * int64_t{sizeof(T)} >= LeastStreamedBytes() &&
         width * sizeof(T) % kStreamedBytes == 0 &&
         reinterpret_cast<uintptr_t>(output) % kStreamedBytes == 0;
}

// A plain store where the processor has no other kind.
template <typename Vector>
BHE_INLINE inline void Stream(const Vector& vector, void* to) {
#if defined(__x86_64__)
  if constexpr (sizeof(Vector) >= kStreamedBytes) {
    __m128 parts[sizeof(Vector) / kStreamedBytes];
    std::memcpy(parts, &vector, sizeof(Vector));
    auto* at = static_cast<float*>(to);
    for (const __m128 part : parts) {
      _mm_stream_ps(at, part);
      at += kStreamedBytes / sizeof(float);
    }
    return;
  }
#endif
  std::memcpy(to, &vector, sizeof(Vector));
}

// A thread that has streamed must call this before another reads the output.
inline void FinishStreaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_STREAMING_H_
