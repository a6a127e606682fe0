#ifndef BHE_CORE_STORE_ROW_H_
#define BHE_CORE_STORE_ROW_H_

#include <cstdint>

#include "cc/core/base/bit_cast.h"
#include "cc/core/base/tile.h"
#include "cc/core/store/key_index.h"
#include "cc/core/store/slab.h"

namespace bhe {

// A whole row, in someone else's memory, which need not be aligned.
struct RowImage {
  int64_t key;
  uint8_t size_class;
  uint8_t earned_blocks;
  bool warm_start;
  Counters counters;
  const void* values;
  const void* slots;  // Null for fresh ones.
};

// A view of one key's row, or of none. It is valid until the store next gains,
// loses or resizes a row. Its holder may write to the row under the table's
// write lock.
class Row {
 public:
  Row() = default;
  explicit operator bool() const { return cell_ != nullptr; }

  int64_t key() const { return cell_->key; }
  int size_class() const { return cell_->size_class(); }
  int64_t columns() const { return slab().columns(); }

  // `columns` values in the store's type.
  char* values() const { return slab().values(cell_->row); }
  int64_t value_bytes() const { return slab().value_bytes(); }
  // The same, in a store of float32.
  float* floats() const { return reinterpret_cast<float*>(values()); }
  // The optimizers' slots, as the store's layout has them.
  float* slots() const { return slab().slots(cell_->row); }
  int64_t slot_floats() const { return slab().slot_floats(); }
  // Not in a store that keeps only counts.
  Counters& counters() const {
    return *reinterpret_cast<Counters*>(slab().counters(cell_->row));
  }
  // Only in such a store. A count is a `freq_acc`, and never negative. A row
  // with one column keeps its first 17 significant bits in the notes. The other
  // 7 come from the key, so that a price can still separate close counts.
  float count() const {
    if (slab().counter_bytes() > 0) return *full_count();
    const auto [low, middle, high] = cell_->notes;
    const uint32_t kept = high << 23 | middle << 15 | low << 7;
    return BitCast<float, uint32_t>(kept > 0 ? kept | Fmix64(key()) % 128 : 0);
  }
  void SetCount(float count) const {
    if (slab().counter_bytes() > 0) {
      *full_count() = count;
    } else {
      for (int k = 0; k < 3; ++k)
        cell_->notes[k] = BitCast<uint32_t>(count) >> (7 + 8 * k) & 255;
    }
  }
  // These two suit either kind of store.
  Counters GetCounters() const {
    return has_all_counters() ? counters() : Counters{count(), 0, 0};
  }
  void SetCounters(const Counters& all) const {
    if (has_all_counters()) {
      counters() = all;
    } else {
      SetCount(all.freq_acc);
    }
  }

  // The width policy's notes, which lie beside the key so that a lookup gets
  // them for free. A key may have earned more blocks than it stores: those take
  // memory only once they are updated. A store of counts has no such notes.
  uint8_t& earned_blocks() const { return cell_->notes[0]; }
  // Whether the key was set by hand since the last fold, which then spares it.
  uint8_t& warm_start() const { return cell_->notes[1]; }
  // See RowStore::Outdate. It is never 0.
  uint8_t& mark() const { return cell_->notes[2]; }

  RowImage Image() const {
    const bool noted = has_all_counters();
    return {key(),
            static_cast<uint8_t>(size_class()),
            noted ? earned_blocks() : uint8_t{0},
            noted && warm_start(),
            GetCounters(),
            values(),
            slots()};
  }

  // A loop over rows asks for the key first, and for the rest some turns later.
  // Only PrefetchKey takes a view of no row.
  BHE_INLINE void PrefetchKey() const { __builtin_prefetch(cell_); }
  BHE_INLINE void PrefetchValues() const {
    PrefetchRow(slab().values(0), cell_->row, value_bytes());
  }
  BHE_INLINE void PrefetchCounters() const {
    // Asking for a null address would walk the page tables each time.
    const void* const address = full_count();
    __builtin_prefetch(address != nullptr ? address : cell_);
  }
  BHE_INLINE void PrefetchAll() const {
    PrefetchValues();
    PrefetchRow(slab().slots(0), cell_->row, slot_floats());
    PrefetchCounters();
  }

 private:
  friend class RowStore;
  Row(Cell* cell, const Slab* slabs) : cell_(cell), slabs_(slabs) {}
  const Slab& slab() const { return slabs_[size_class()]; }
  float* full_count() const {
    return reinterpret_cast<float*>(slab().counters(cell_->row));
  }
  bool has_all_counters() const {
    return slab().counter_bytes() == sizeof(Counters);
  }

  Cell* cell_ = nullptr;
  const Slab* slabs_ = nullptr;  // Those of the key's shard.
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_ROW_H_
