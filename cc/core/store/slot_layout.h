// What optimizers keep for each value of a row: its slots.
#ifndef BHE_CORE_STORE_SLOT_LAYOUT_H_
#define BHE_CORE_STORE_SLOT_LAYOUT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace bhe {

struct SlotLayout {
  int count() const { return static_cast<int>(starts.size()); }
  // Starts afresh, in each slot of `width` columns, those from `begin` on.
  void Fill(int64_t begin, int64_t width, float* slots) const {
    for (const float start : starts) {
      std::fill(slots + begin, slots + width, start);
      slots += width;
    }
  }

  std::vector<float> starts;  // What each slot starts at.
};

// For each slot of one layout, the slot of another that it is to be a copy of.
struct SlotSources {
  static constexpr int kNone = -1;

  // Whether they leave each of `count` slots where it is.
  bool KeepAll(int count) const {
    bool all = static_cast<int>(slots.size()) == count;
    for (int s = 0; all && s < count; ++s) all = slots[s] == s;
    return all;
  }
  // Copies the columns that both rows have, in the slots that have a source.
  void Copy(const float* from, int64_t from_width, float* to,
            int64_t to_width) const {
    const int64_t columns = std::min(from_width, to_width);
    for (size_t s = 0; s < slots.size(); ++s) {
      if (slots[s] != kNone)
        std::copy_n(from + slots[s] * from_width, columns, to + s * to_width);
    }
  }

  std::vector<int> slots;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_SLOT_LAYOUT_H_
