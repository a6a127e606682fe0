// What optimizers keep beside a row: its slots. A slot has a float for each of
// the row's values, or one for the whole row. They lie one after another.
#ifndef BHE_CORE_STORE_SLOT_LAYOUT_H_
#define BHE_CORE_STORE_SLOT_LAYOUT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace bhe {

// So many slots of each kind.
struct SlotCount {
  // In a row of this width. A row with no values has no slots.
  int64_t Floats(int64_t width) const {
    return per_value * width + (width > 0 ? per_row : 0);
  }
  int per_value = 0;
  int per_row = 0;
};

class SlotLayout {
 public:
  int count() const { return static_cast<int>(slots_.size()); }
  // Those before a slot, or before the end.
  SlotCount Before(int slot) const {
    return slot < count() ? slots_[slot].before : all_;
  }
  SlotCount all() const { return all_; }

  void Add(float start, bool per_row = false) {
    slots_.push_back({start, per_row, all_});
    ++(per_row ? all_.per_row : all_.per_value);
  }

  // Starts afresh the slots of a row of `width` columns, but for what belongs
  // to its first `kept`.
  void Fill(int64_t kept, int64_t width, float* floats) const {
    for (const Slot& slot : slots_) {
      std::fill(floats + slot.Floats(kept), floats + slot.Floats(width),
                slot.start);
      floats += slot.Floats(width);
    }
  }
  // Copies into `slot` of one row a slot of the same kind, as far as both rows
  // have its columns. `source` says where that one lies.
  void Copy(SlotCount source, const float* from, int64_t from_width, int slot,
            float* to, int64_t to_width) const {
    std::copy_n(from + source.Floats(from_width),
                slots_[slot].Floats(std::min(from_width, to_width)),
                to + slots_[slot].before.Floats(to_width));
  }

 private:
  struct Slot {
    int64_t Floats(int64_t width) const { return per_row ? width > 0 : width; }

    float start;
    bool per_row;
    SlotCount before;
  };

  std::vector<Slot> slots_;
  SlotCount all_;
};

// For each slot of one layout, the slot of another that it is to be a copy of.
struct SlotSources {
  struct Source {
    int slot = -1;  // None.
    SlotCount before = {};
  };

  // The first `count` slots stay where they are, and the others have no source.
  static SlotSources Keeping(const SlotLayout& layout, int count) {
    SlotSources sources{std::vector<Source>(layout.count())};
    for (int s = 0; s < count; ++s) sources.slots[s] = {s, layout.Before(s)};
    return sources;
  }
  // Whether they leave each of `count` slots where it is.
  bool KeepAll(int count) const {
    bool all = static_cast<int>(slots.size()) == count;
    for (int s = 0; all && s < count; ++s) all = slots[s].slot == s;
    return all;
  }
  // Copies the slots that have a source into a row with this layout.
  void Copy(const float* from, int64_t from_width, const SlotLayout& layout,
            float* to, int64_t to_width) const {
    for (int s = 0; s < static_cast<int>(slots.size()); ++s) {
      if (slots[s].slot >= 0)
        layout.Copy(slots[s].before, from, from_width, s, to, to_width);
    }
  }

  std::vector<Source> slots;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_SLOT_LAYOUT_H_
