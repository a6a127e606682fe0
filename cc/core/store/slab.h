// The rows of one size class, in three arrays, so that a lookup reads nothing
// but values. With 8 columns and Adam:
//
//   values(row)     8 values
//   slots(row)      8 first moments, then 8 second moments
//   counters(row)   12 bytes, only the first 4, or none
#ifndef BHE_CORE_STORE_SLAB_H_
#define BHE_CORE_STORE_SLAB_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cc/core/base/errors.h"
#include "cc/core/base/mapped_array.h"
#include "cc/core/store/free_rows.h"

namespace bhe {

// The two frequencies are the width policy's to use. Their names are DeepRec's:
// a running average, and the occurrences since it was last updated.
struct Counters {
  float freq_acc;
  float speed;
  // The low bits of the step that last updated the key.
  uint32_t last_step;
};

class Slab {
 public:
  // Rows have no slots until SetSlots.
  Slab(int64_t columns, int64_t bytes_per_value,
       int64_t counter_bytes = sizeof(Counters))
      : columns_(columns),
        value_bytes_(columns * bytes_per_value),
        counter_bytes_(counter_bytes) {}

  int64_t live() const { return live_; }
  // The rows below this are live or free; the others take no memory.
  int64_t end() const { return end_; }
  int64_t columns() const { return columns_; }
  int64_t value_bytes() const { return value_bytes_; }
  int64_t slot_floats() const { return slot_floats_; }
  int64_t counter_bytes() const { return counter_bytes_; }
  int64_t row_bytes() const {
    return value_bytes_ + slot_floats_ * sizeof(float) + counter_bytes_;
  }

  char* values(int64_t row) const {
    return values_.data() + row * value_bytes_;
  }
  float* slots(int64_t row) const { return slots_.data() + row * slot_floats_; }
  char* counters(int64_t row) const {
    return counters_.data() + row * counter_bytes_;
  }

  // After this, `extra` calls of Allocate neither throw nor move rows.
  void Reserve(int64_t extra) {
    if (live_ + extra <= capacity_) return;
    if (live_ + extra > kMaxRows) {
      Refuse("a shard holds at most ", kMaxRows,
             " keys of one width; use more shards");
    }
    SetCapacity(std::max(live_ + extra, capacity_ + capacity_ / 2));
  }

  // Readies the pages that so many reserved rows will be the first to use.
  void Populate(const Executor& executor, int64_t extra) const {
    const int64_t end = live_ + extra;
    if (end <= end_) return;
    bhe::Populate(executor, values(end_), values(end));
    bhe::Populate(executor, slots(end_), slots(end));
    bhe::Populate(executor, counters(end_), counters(end));
  }

  // The lowest row that is not live.
  uint32_t Allocate() {
    Reserve(1);
    return static_cast<uint32_t>(live_++ == end_ ? end_++ : free_.TakeLowest());
  }

  void Free(uint32_t row) {
    free_.Add(row);
    --live_;
  }

  // To compact the slab, move each row from live() up, and then call Trim.
  // Lower chooses the row's new place, and Copy fills that.
  uint32_t Lower(uint32_t row) {
    free_.Add(row);
    return static_cast<uint32_t>(free_.TakeLowest());
  }
  void Copy(uint32_t from, uint32_t to) const {
    std::copy_n(values(from), value_bytes_, values(to));
    std::copy_n(slots(from), slot_floats_, slots(to));
    std::copy_n(counters(from), counter_bytes_, counters(to));
  }
  // Gives back up to `most` free rows at the end. Returns whether any are left.
  bool Trim(double most) {
    const int64_t before = end_;
    const auto ends_free = [&] { return end_ > 0 && free_.Has(end_ - 1); };
    while (before - end_ < most && ends_free()) free_.Remove(--end_);
    if (end_ < before) SetCapacity(end_);
    return ends_free();
  }

  // Changing the slots takes two calls, of which only the first can throw.
  MappedArray<float> MakeSlots(int64_t slot_floats) const {
    MappedArray<float> slots;
    slots.Resize(capacity_ * slot_floats);
    return slots;
  }
  void SetSlots(MappedArray<float> slots, int64_t slot_floats) {
    slots_ = std::move(slots);
    slot_floats_ = slot_floats;
  }

 private:
  static constexpr int64_t kMaxRows = int64_t{1} << 32;

  void SetCapacity(int64_t capacity) {
    free_.Reserve(capacity);
    values_.Resize(capacity * value_bytes_);
    slots_.Resize(capacity * slot_floats_);
    counters_.Resize(capacity * counter_bytes_);
    capacity_ = capacity;
  }

  int64_t columns_;
  int64_t value_bytes_;
  int64_t counter_bytes_;
  int64_t slot_floats_ = 0;
  int64_t live_ = 0;
  int64_t end_ = 0;
  int64_t capacity_ = 0;
  FreeRows free_;  // Those below end_.
  MappedArray<char> values_;
  MappedArray<float> slots_;
  MappedArray<char> counters_;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_SLAB_H_
