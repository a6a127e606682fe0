#include "cc/core/base/value_type.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cc/core/base/bit_cast.h"
#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"

namespace bhe {
namespace {

constexpr uint32_t kExponentShift = (127 - 15) << 23;
constexpr uint32_t kHalfInfinity = 0x7C00;

float FromHalf(uint32_t half) {
  const uint32_t size = half & 0x7FFF;
  const uint32_t bits = size < 0x400 ? BitCast<uint32_t>(size * 0x1p-24f)
                        : size >= kHalfInfinity ? size << 13 | 0x7F800000
                                                : (size << 13) + kExponentShift;
  return BitCast<float>(bits | (half & 0x8000) << 16);
}

// Both add `dither` / 2^16 of a unit in the last place, then cut toward zero.
uint16_t ToHalf(float value, uint32_t dither) {
  const float size = std::abs(value);
  const uint32_t sign = BitCast<uint32_t>(value) >> 16 & 0x8000;
  if (std::isnan(value)) return 0x7E00;
  if (size < 0x1p-14f)
    return sign | (static_cast<uint32_t>(size * 0x1p40f) + dither) >> 16;
  return sign |
         std::min(
             (BitCast<uint32_t>(size) - kExponentShift + (dither >> 3)) >> 13,
             kHalfInfinity);
}

uint16_t ToBfloat16(float value, uint32_t dither) {
  return std::isnan(value) ? 0x7FC0 : (BitCast<uint32_t>(value) + dither) >> 16;
}

}  // namespace

const char* NameOf(ValueType type) {
  return type == ValueType::kFloat32    ? "float32"
         : type == ValueType::kFloat16  ? "float16"
         : type == ValueType::kBfloat16 ? "bfloat16"
                                        : "none";
}

ValueType ParseValueType(std::string_view name) {
  for (const ValueType type : {ValueType::kFloat32, ValueType::kFloat16,
                               ValueType::kBfloat16, ValueType::kNone}) {
    if (name == NameOf(type)) return type;
  }
  Refuse("value_dtype = ", name,
         " is impossible; use float32, float16 or bfloat16");
}

void DecodeValues(ValueType type, const void* from, int64_t count, float* to) {
  const auto* const halves = static_cast<const uint16_t*>(from);
  if (type == ValueType::kFloat32) {
    std::copy_n(static_cast<const float*>(from), count, to);
  } else if (type == ValueType::kNone) {
    std::fill_n(to, count, 0.f);
  } else if (type == ValueType::kFloat16) {
    for (int64_t i = 0; i < count; ++i) to[i] = FromHalf(halves[i]);
  } else {
    for (int64_t i = 0; i < count; ++i)
      to[i] = BitCast<float>(uint32_t{halves[i]} << 16);
  }
}

void EncodeValues(ValueType type, const float* from, int64_t count, void* to,
                  std::optional<uint64_t> noise) {
  if (type == ValueType::kFloat32) {
    std::copy_n(from, count, static_cast<float*>(to));
    return;
  }
  if (type == ValueType::kNone) return;
  uint64_t dithers = 0;
  for (int64_t i = 0; i < count; ++i, dithers >>= 16) {
    if (i % 4 == 0) dithers = noise ? Hash(i, *noise) : 0x8000800080008000;
    const uint32_t dither = dithers & 0xFFFF;
    static_cast<uint16_t*>(to)[i] = type == ValueType::kFloat16
                                        ? ToHalf(from[i], dither)
                                        : ToBfloat16(from[i], dither);
  }
}

}  // namespace bhe
