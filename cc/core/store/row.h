#ifndef BHE_CORE_STORE_ROW_H_
#define BHE_CORE_STORE_ROW_H_

#include <cstdint>

#include "cc/core/base/tile.h"
#include "cc/core/store/key_index.h"
#include "cc/core/store/slab.h"

namespace bhe {

// A view of one key's row, or of none. It is valid until the store next gains,
// loses or resizes a row. Its holder may write to the row under the table's
// write lock.
class Row {
 public:
  Row() = default;
  explicit operator bool() const { return cell_ != nullptr; }

  int64_t key() const { return cell_->key; }
  int size_class() const { return cell_->size_class; }
  int64_t columns() const { return slab().columns(); }

  // `columns` values in the store's type.
  char* values() const { return slab().values(cell_->row); }
  int64_t value_bytes() const { return slab().value_bytes(); }
  // The same, in a store of float32.
  float* floats() const { return reinterpret_cast<float*>(values()); }
  // The optimizers' slots, as the store's layout has them.
  float* slots() const { return slab().slots(cell_->row); }
  int64_t slot_floats() const { return slab().slot_floats(); }
  // A store that keeps only counts has just the second, which is `freq_acc`.
  Counters& counters() const {
    return *reinterpret_cast<Counters*>(slab().counters(cell_->row));
  }
  float& count() const {
    return *reinterpret_cast<float*>(slab().counters(cell_->row));
  }
  // These two suit either kind of store.
  Counters GetCounters() const {
    return has_all_counters() ? counters() : Counters{count(), 0, 0};
  }
  void SetCounters(const Counters& all) const {
    if (has_all_counters()) {
      counters() = all;
    } else {
      count() = all.freq_acc;
    }
  }

  // The width policy's notes, which lie beside the key so that a lookup gets
  // them for free. A key may have earned more blocks than it stores: those take
  // memory only once they are updated.
  uint8_t& earned_blocks() const { return cell_->earned_blocks; }
  // Whether the key was set by hand since the last fold, which then spares it.
  bool& warm_start() const { return cell_->warm_start; }
  // See RowStore::Outdate. It is never 0.
  uint8_t mark() const { return cell_->mark; }

  // A loop over rows asks for the key first, and for the rest some turns later.
  // Only PrefetchKey takes a view of no row.
  BHE_INLINE void PrefetchKey() const { __builtin_prefetch(cell_); }
  BHE_INLINE void PrefetchValues() const {
    PrefetchRow(slab().values(0), cell_->row, value_bytes());
  }
  BHE_INLINE void PrefetchCounters() const { __builtin_prefetch(&count()); }
  BHE_INLINE void PrefetchAll() const {
    PrefetchValues();
    PrefetchRow(slab().slots(0), cell_->row, slot_floats());
    PrefetchCounters();
  }

 private:
  friend class RowStore;
  Row(Cell* cell, const Slab* slabs) : cell_(cell), slabs_(slabs) {}
  const Slab& slab() const { return slabs_[cell_->size_class]; }
  bool has_all_counters() const {
    return slab().counter_bytes() == sizeof(Counters);
  }

  Cell* cell_ = nullptr;
  const Slab* slabs_ = nullptr;  // Those of the key's shard.
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_ROW_H_
