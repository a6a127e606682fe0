// One loop, compiled for several instruction sets and chosen at run time.
//
// Dispatch(isa, body) inlines `body` into a function built for `isa`, so the
// library needs no -m flags and loads on any processor. The build turns off
// fused multiply-adds, which makes every instruction set give the same bits.
#ifndef BHE_CORE_BASE_SIMD_H_
#define BHE_CORE_BASE_SIMD_H_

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

// Calls `body(VectorBytes<n>{})`, with the size of a register of `isa`, or
// with 32 if that is 64 and not kWidest.
template <bool kWidest = true, typename Body>
void Dispatch([[maybe_unused]] Isa isa, const Body& body) {
#if defined(__x86_64__)
  if constexpr (kWidest) {
    if (isa == Isa::kAvx512) return internal::RunAvx512(body);
  }
  if (isa != Isa::kPortable) return internal::RunAvx2(body);
#endif
  internal::RunPortable(body);
}

// Calls `body(std::true_type{})` or `body(std::false_type{})`.
template <typename Body>
void WithConstant(bool value, const Body& body) {
  value ? body(std::true_type{}) : body(std::false_type{});
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_SIMD_H_
