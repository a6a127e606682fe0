#include "cc/core/base/value_type.h"

#include <cmath>

#include "tests/cc/check.h"

namespace bhe {
namespace {

float Decode(ValueType type, uint16_t bits) {
  float value;
  DecodeValues(type, &bits, 1, &value);
  return value;
}

TEST(HalvesMeanWhatTheStandardSays) {
  CHECK(Decode(ValueType::kFloat16, 0x3C00) == 1);
  CHECK(Decode(ValueType::kFloat16, 0xFBFF) == -65504);
  CHECK(Decode(ValueType::kFloat16, 0x0001) == 0x1p-24f);
  CHECK(std::isinf(Decode(ValueType::kFloat16, 0x7C00)));
  CHECK(Decode(ValueType::kBfloat16, 0xC040) == -3);
}

TEST(RoundingKeepsExactValuesAndIsFairToOthers) {
  for (const ValueType type : {ValueType::kFloat16, ValueType::kBfloat16}) {
    for (uint32_t bits = 0; bits < 0x10000; ++bits) {
      const float value = Decode(type, bits);
      uint16_t again;
      EncodeValues(type, &value, 1, &again, bits);
      CHECK(std::isnan(value) ? std::isnan(Decode(type, again))
                              : again == bits);
    }
    for (const uint16_t low : {0x0003, 0x03FF, 0x3C00, 0xB7FF}) {
      const std::vector<float> values(
          10000, 0.75f * Decode(type, low) + 0.25f * Decode(type, low + 1));
      std::vector<uint16_t> rounded(values.size());
      EncodeValues(type, values.data(), 1, rounded.data());
      CHECK(rounded[0] == low);
      EncodeValues(type, values.data(), values.size(), rounded.data(), 7);
      int ups = 0;
      for (const uint16_t bits : rounded) ups += bits - low;
      CHECK(std::abs(ups - 2500) < 200);
    }
  }
}

}  // namespace
}  // namespace bhe
