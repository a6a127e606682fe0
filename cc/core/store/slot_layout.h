// What an optimizer keeps for each value of a row: its slots.
#ifndef BHE_CORE_STORE_SLOT_LAYOUT_H_
#define BHE_CORE_STORE_SLOT_LAYOUT_H_

#include <algorithm>
#include <cstdint>

namespace bhe {

// Snapshots hold these numbers.
enum class RuleKind : uint8_t {
  kNone = 0,
  kSgd = 1,
  kAdagrad = 2,
  kAdam = 3,
  kAdamW = 4,
  kRmsProp = 5,
  kFtrl = 6
};

inline constexpr int kMaxSlots = 3;

// What a row's slots mean. Slots are kept while kind and options stay the same.
struct SlotLayout {
  static constexpr uint8_t kMomentum = 1,
                           kSecondOption = 2;  // amsgrad, centered

  int count() const {
    constexpr int kAlways[] = {0, 0, 1, 2, 2, 1, 2};
    return kAlways[static_cast<int>(kind)] + __builtin_popcount(options);
  }
  // Starts afresh, in each slot of `width` columns, those from `begin` on.
  void Fill(int64_t begin, int64_t width, float* slots) const {
    for (int s = 0, end = count(); s < end; ++s, slots += width)
      std::fill(slots + begin, slots + width, s == 0 ? first_value : 0);
  }
  bool SameRule(const SlotLayout& other) const {
    return kind == other.kind && options == other.options;
  }

  RuleKind kind = RuleKind::kNone;
  uint8_t options = 0;
  // What the first slot starts at; the others start at 0.
  float first_value = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_SLOT_LAYOUT_H_
