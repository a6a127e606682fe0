// How a frozen layer stores values, and the one loop that makes floats of them.
#ifndef BHE_CORE_FROZEN_STORAGE_H_
#define BHE_CORE_FROZEN_STORAGE_H_

#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "cc/core/base/simd.h"
#include "cc/core/frozen/weights.h"

namespace bhe {

// In kUint4, a byte has a value of an even row in its low half, and the same
// column of the next row in its high half.
enum class Storage { kFloat32, kFloat16, kBfloat16, kInt8, kUint8, kUint4 };

// Takes the names in lower case.
Storage ParseStorage(std::string_view name);

constexpr int64_t SizeOf(Storage storage) {
  return storage == Storage::kFloat32 ? 4 : storage < Storage::kInt8 ? 2 : 1;
}

// Calls `body` with `storage` as a constant. It must be one of those listed.
template <Storage kFirst, Storage... kOthers, typename Body>
BHE_INLINE inline void WithStorage([[maybe_unused]] Storage storage,
                                   const Body& body) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (storage != kFirst) return WithStorage<kOthers...>(storage, body);
  }
  body(std::integral_constant<Storage, kFirst>{});
}

// Adjacent stored values. An integer k stands for offset + k * step.
struct Run {
  const char* data;
  float step = 1, offset = 0;
  int shift = 0;  // 4 for the high halves of bytes.
};

// What becomes of the values that are already there.
enum class Merge { kReplace, kAdd, kMultiply };

namespace internal {

template <typename T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kLanes * sizeof(T))));
};

template <Storage kStorage, Merge kMerge, int kLanes>
BHE_INLINE inline void DecodeLanes(const Run& run, int64_t at, float* to) {
  using Floats = typename VectorOf<float, kLanes>::Type;
  using Ints = typename VectorOf<int32_t, kLanes>::Type;
  using Bits = typename VectorOf<uint32_t, kLanes>::Type;
  const char* const from = run.data + at * SizeOf(kStorage);
  Floats values;
  if constexpr (kStorage == Storage::kFloat32) {
    std::memcpy(&values, from, sizeof(values));
  } else if constexpr (SizeOf(kStorage) == 2) {
    uint16_t halves[kLanes];
    std::memcpy(halves, from, sizeof(halves));
    Bits bits = {};
    for (int k = 0; k < kLanes; ++k) bits[k] = halves[k];
    if constexpr (kStorage == Storage::kBfloat16) {
      values = (Floats)(bits << 16);
    } else {
      // TensorFlow's threads flush denormal floats, so none may occur here.
      const Ints size = (Ints)(bits & 0x7FFF);
      const Ints small =
          (Ints)(__builtin_convertvector(size, Floats) * 0x1p-24f);
      const Ints normal =
          ((size << 13) + ((127 - 15) << 23)) | ((size >= 0x7C00) & 0x7F800000);
      const Ints is_small = size < 0x400;
      values = (Floats)((Bits)((small & is_small) | (normal & ~is_small)) |
                        (bits & 0x8000) << 16);
    }
  } else {
    using Byte =
        std::conditional_t<kStorage == Storage::kInt8, int8_t, uint8_t>;
    Ints codes = {};
    for (int k = 0; k < kLanes; ++k) codes[k] = static_cast<Byte>(from[k]);
    if constexpr (kStorage == Storage::kUint4) codes = codes >> run.shift & 15;
    values = __builtin_convertvector(codes, Floats) * run.step;
    if constexpr (kStorage != Storage::kInt8) values += run.offset;
  }
  if constexpr (kMerge != Merge::kReplace) {
    Floats before;
    std::memcpy(&before, to + at, sizeof(before));
    values = kMerge == Merge::kAdd ? before + values : before * values;
  }
  std::memcpy(to + at, &values, sizeof(values));
}

}  // namespace internal

template <Storage kStorage, Merge kMerge = Merge::kReplace>
BHE_INLINE inline void Decode(const Run run, int64_t count, float* to) {
  int64_t at = 0;
  for (; at + 8 <= count; at += 8) {
    internal::DecodeLanes<kStorage, kMerge, 8>(run, at, to);
    asm("");  // Or the compiler turns a short copy into a slower call.
  }
  if (at == count) return;
  if (count & 4) internal::DecodeLanes<kStorage, kMerge, 4>(run, at, to);
  at += count & 4;
  if (count & 2) internal::DecodeLanes<kStorage, kMerge, 2>(run, at, to);
  if (count & 1) internal::DecodeLanes<kStorage, kMerge, 1>(run, count - 1, to);
}

// Rows of floats, or of int8 with a bfloat16 step for each group of rows.
struct StoredMatrix {
  StoredMatrix() = default;
  // From the weights `prefix`values and `prefix`scales.
  StoredMatrix(const FrozenWeights& weights, std::string_view prefix,
               Storage storage, int64_t rows, int64_t width, int64_t groups);

  BHE_INLINE const char* start(int64_t row) const {
    return data + row * row_bytes;
  }
  template <Storage kStorage>
  BHE_INLINE Run row(int64_t row, int64_t group) const {
    Run run{start(row)};
    if constexpr (kStorage == Storage::kInt8) {
      const uint32_t bits = uint32_t{steps[group]} << 16;
      std::memcpy(&run.step, &bits, sizeof(bits));
    }
    return run;
  }

  const char* data = nullptr;
  const uint16_t* steps = nullptr;
  int64_t row_bytes = 0;
};

// Calls `body` with the storage of a StoredMatrix as a constant, compiled for
// `isa`. Loops over rows belong inside `body`.
template <typename Body>
void DispatchStored(Isa isa, Storage storage, const Body& body) {
  Dispatch<false>(isa, [&](auto) BHE_INLINE {
    WithStorage<Storage::kFloat32, Storage::kFloat16, Storage::kBfloat16,
                Storage::kInt8>(storage, body);
  });
}

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_STORAGE_H_
