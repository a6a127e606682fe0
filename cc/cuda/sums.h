// Where the terms of a gradient go. Each sink collects a `Run` of terms for one
// pack of the gradient in registers, and then joins it to the rest by atomics.
//
// Adding floats depends on their order, but adding integers does not. So the
// deterministic gradient first finds the largest term of each sum, then adds
// the terms as whole multiples of a unit that follows from it. In a batch of n
// reads a term keeps 62 - log2(n) bits below the largest: 31 at the least.
#ifndef BHE_CUDA_SUMS_H_
#define BHE_CUDA_SUMS_H_

#include <cmath>
#include <cstdint>

#include "cc/cuda/grid.h"
#include "cc/cuda/packs.h"

namespace bhe::cuda {

template <typename T, int kSize>
struct FloatSums {
  using Run = Pack<T, kSize>;

  BHE_DEVICE Run Open(int64_t) const { return Filled<kSize>(T{0}); }
  BHE_DEVICE void Add(Run& run, const Pack<T, kSize>& term) const {
    run = run + term;
  }
  BHE_DEVICE void Close(const Run& run, int64_t at) const {
    AtomicAddPack(sums + at, run);
  }

  T* sums;
};

// A magnitude m stands for terms below 2^(m - kUnitMagnitude). Zero has 0.
inline constexpr int32_t kUnitMagnitude = 2048;
inline constexpr int32_t kNotFinite = 2 * kUnitMagnitude;

template <typename T, int kSize>
struct Magnitudes {
  using Run = Pack<T, kSize>;  // The largest sizes, or NaN.

  BHE_DEVICE Run Open(int64_t) const { return Filled<kSize>(T{0}); }

  BHE_DEVICE void Add(Run& run, const Pack<T, kSize>& term) const {
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const T size = std::fabs(term.values[i]);
      if (size > run.values[i] || std::isnan(size)) run.values[i] = size;
    }
  }

  BHE_DEVICE void Close(const Run& run, int64_t at) const {
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (run.values[i] == 0) continue;
      AtomicMax(magnitudes + at + i,
                std::isfinite(run.values[i])
                    ? std::ilogb(run.values[i]) + 1 + kUnitMagnitude
                    : +kNotFinite);
    }
  }

  int32_t* magnitudes;
};

template <typename T, int kSize>
struct ExactSums {
  // In two's complement: CUDA adds no signed 64-bit type atomically.
  using Units = unsigned long long;

  // Where a term is not finite, the halves of the sum count those that are
  // +infinity and -infinity. NaN counts as both.
  static constexpr Units kUp = 1, kDown = Units{1} << 32;

  struct Run {
    int32_t magnitudes[kSize];
    Units sums[kSize];
  };

  BHE_DEVICE Run Open(int64_t at) const {
    Run run = {};
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) run.magnitudes[i] = magnitudes[at + i];
    return run;
  }

  BHE_DEVICE void Add(Run& run, const Pack<T, kSize>& term) const {
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const T value = term.values[i];
      if (run.magnitudes[i] != kNotFinite) {
        run.sums[i] +=
            std::llrint(std::ldexp(value, -UnitExponent(run.magnitudes[i])));
      } else if (!std::isfinite(value)) {
        run.sums[i] += (value < 0 ? 0 : kUp) + (value > 0 ? 0 : kDown);
      }
    }
  }

  BHE_DEVICE void Close(const Run& run, int64_t at) const {
    BHE_UNROLL
    for (int i = 0; i < kSize; ++i) AtomicAdd(sums + at + i, run.sums[i]);
  }

  // Rounds one finished sum.
  BHE_DEVICE void operator()(int64_t at) const {
    const Units sum = sums[at];
    if (magnitudes[at] != kNotFinite) {
      gradient[at] = std::ldexp(static_cast<T>(static_cast<int64_t>(sum)),
                                UnitExponent(magnitudes[at]));
    } else {
      gradient[at] = sum < kDown        ? INFINITY
                     : sum % kDown == 0 ? -INFINITY
                                        : NAN;
    }
  }

  BHE_DEVICE int UnitExponent(int32_t magnitude) const {
    return magnitude - kUnitMagnitude - term_bits;
  }

  const int32_t* magnitudes;
  int term_bits;  // So few that no sum overflows.
  Units* sums;
  T* gradient;
};

}  // namespace bhe::cuda

#endif  // BHE_CUDA_SUMS_H_
