// How a table stores its values. All arithmetic is in float32.
#ifndef BHE_CORE_BASE_VALUE_TYPE_H_
#define BHE_CORE_BASE_VALUE_TYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace bhe {

// Snapshots hold these numbers. A table of kNone keeps only slots, for rows
// that live in a matrix; its own values read as zeros.
enum class ValueType : uint8_t {
  kFloat32 = 0,
  kFloat16 = 1,
  kBfloat16 = 2,
  kNone = 3
};

constexpr int64_t SizeOf(ValueType type) {
  return type == ValueType::kFloat32 ? 4 : type == ValueType::kNone ? 0 : 2;
}
const char* NameOf(ValueType type);
ValueType ParseValueType(std::string_view name);

void DecodeValues(ValueType type, const void* from, int64_t count, float* to);

// Without `noise` this rounds to the nearest value. With it, it rounds up or
// down at odds that make the result right on average, so that small updates
// add up. A value that the type holds exactly is never changed.
void EncodeValues(ValueType type, const float* from, int64_t count, void* to,
                  std::optional<uint64_t> noise = std::nullopt);

}  // namespace bhe

#endif  // BHE_CORE_BASE_VALUE_TYPE_H_
