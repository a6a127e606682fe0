// The rows of one size class, in three arrays, so that a lookup reads nothing
// but values. With 8 columns and Adam:
//
//   values(row)     8 values
//   slots(row)      8 first moments, then 8 second moments
//   counters(row)   12 bytes
#ifndef BHE_CORE_STORE_SLAB_H_
#define BHE_CORE_STORE_SLAB_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cc/core/base/errors.h"
#include "cc/core/base/mapped_array.h"

namespace bhe {

// The two frequencies are the width policy's to use. Their names are DeepRec's:
// a running average, and the occurrences since it was last updated.
struct Counters {
  float freq_acc;
  float speed;
  // The low bits of the step that last updated the key. In a free row, whose
  // frequencies are zero, the next free row.
  uint32_t last_step;
};

class Slab {
 public:
  // Rows have no slots until SetSlots.
  Slab(int64_t columns, int64_t bytes_per_value)
      : columns_(columns), value_bytes_(columns * bytes_per_value) {}

  int64_t live() const { return live_; }
  // The rows below this are live or free; the others take no memory.
  int64_t end() const { return end_; }
  int64_t columns() const { return columns_; }
  int64_t value_bytes() const { return value_bytes_; }
  int64_t slot_floats() const { return slot_floats_; }

  char* values(int64_t row) const {
    return values_.data() + row * value_bytes_;
  }
  float* slots(int64_t row) const { return slots_.data() + row * slot_floats_; }
  Counters& counters(int64_t row) const { return counters_.data()[row]; }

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
    bhe::Populate(executor, counters_.data() + end_, counters_.data() + end);
  }

  uint32_t Allocate() {
    Reserve(1);
    if (live_++ == end_) return static_cast<uint32_t>(end_++);
    return std::exchange(next_free_, counters(next_free_).last_step);
  }

  void Free(uint32_t row) {
    counters(row) = {0, 0, std::exchange(next_free_, row)};
    --live_;
  }

  // To compact the slab, pass every live row through Lower, then call Trim.
  uint32_t Lower(uint32_t row) {
    if (row < live_) return row;
    uint32_t hole;
    do {
      hole = std::exchange(next_free_, counters(next_free_).last_step);
    } while (hole >= live_);
    std::copy_n(values(row), value_bytes_, values(hole));
    std::copy_n(slots(row), slot_floats_, slots(hole));
    counters(hole) = counters(row);
    return hole;
  }
  void Trim() { SetCapacity(end_ = live_); }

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
    values_.Resize(capacity * value_bytes_);
    slots_.Resize(capacity * slot_floats_);
    counters_.Resize(capacity);
    capacity_ = capacity;
  }

  int64_t columns_;
  int64_t value_bytes_;
  int64_t slot_floats_ = 0;
  int64_t live_ = 0;
  int64_t end_ = 0;
  int64_t capacity_ = 0;
  uint32_t next_free_ = 0;  // Valid while live_ < end_.
  MappedArray<char> values_;
  MappedArray<float> slots_;
  MappedArray<Counters> counters_;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_SLAB_H_
