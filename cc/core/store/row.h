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
  // `columns` floats for each of the optimizer's slots in turn.
  float* slots() const { return slab().slots(cell_->row); }
  int64_t slot_floats() const { return slab().slot_floats(); }
  Counters& counters() const { return slab().counters(cell_->row); }

  // The width policy's notes, which lie beside the key so that a lookup gets
  // them for free. A key may have earned more blocks than it stores: those take
  // memory only once they are updated.
  uint8_t& earned_blocks() const { return cell_->earned_blocks; }
  // Whether the key was set by hand since the last fold, which then spares it.
  bool& warm_start() const { return cell_->warm_start; }

  // A loop over rows asks for the key first, and for the rest some turns later.
  // Only PrefetchKey takes a view of no row.
  BHE_INLINE void PrefetchKey() const { __builtin_prefetch(cell_); }
  BHE_INLINE void PrefetchValues() const {
    PrefetchRow(slab().values(0), cell_->row, value_bytes());
  }
  BHE_INLINE void PrefetchCounters() const { __builtin_prefetch(&counters()); }
  BHE_INLINE void PrefetchAll() const {
    PrefetchValues();
    PrefetchRow(slab().slots(0), cell_->row, slot_floats());
    PrefetchCounters();
  }

 private:
  friend class RowStore;
  Row(Cell* cell, const Slab* slabs) : cell_(cell), slabs_(slabs) {}
  const Slab& slab() const { return slabs_[cell_->size_class]; }

  Cell* cell_ = nullptr;
  const Slab* slabs_ = nullptr;  // Those of the key's shard.
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_ROW_H_
