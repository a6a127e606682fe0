// From a key to where its blocks are: open addressing with linear probing.
//
// A cell takes 16 bytes and a growing index is 50% to 75% full, so a key costs
// 21 to 32 bytes here. A flag marks the used cells, so no key is reserved.
#ifndef BHE_CORE_KEY_INDEX_H_
#define BHE_CORE_KEY_INDEX_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/hash.h"
#include "cc/core/mapped_array.h"

namespace bhe {

struct Cell {
  int64_t key;
  // The key's row in the pool of the keys that store `stored` blocks.
  uint32_t row;
  uint8_t stored;
  // The width that the stable rule, or a warm start, has given the key. Blocks
  // past `stored` take memory only once they are updated.
  uint8_t granted;
  // The next fold takes nothing from this key.
  bool warm;
  bool used;
};

// Only Reserve, Erase and EraseIf move cells.
class KeyIndex {
 public:
  KeyIndex() { Rebuild(kMinCapacity); }

  int64_t size() const { return size_; }
  int64_t bytes() const { return capacity_ * sizeof(Cell); }

  // Where the search for `key` starts.
  Cell* Home(int64_t key) const {
    return cells_.data() +
           static_cast<int64_t>(__uint128_t{Fmix64(key)} * capacity_ >> 64);
  }
  Cell* Find(int64_t key, Cell* home) const {
    for (Cell* cell = home; cell->used; cell = Next(cell)) {
      if (cell->key == key) return cell;
    }
    return nullptr;
  }
  Cell* Find(int64_t key) const { return Find(key, Home(key)); }

  // Makes room for `extra` insertions. Returns whether cells moved.
  bool Reserve(int64_t extra) {
    if ((size_ + extra) * 4 <= capacity_ * 3) return false;
    Rebuild(2 * (size_ + extra));
    return true;
  }

  // The key must be absent, and room reserved.
  Cell* Insert(const Cell& entry) {
    Cell* cell = Home(entry.key);
    while (cell->used) cell = Next(cell);
    *cell = entry;
    ++size_;
    return cell;
  }

  // Closes the gap by moving later cells back, which leaves no tombstone.
  void Erase(Cell* gap) {
    for (Cell* cell = Next(gap); cell->used; cell = Next(cell)) {
      if (Distance(Home(cell->key), cell) >= Distance(gap, cell)) {
        *gap = *cell;
        gap = cell;
      }
    }
    gap->used = false;
    --size_;
  }

  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (Cell* cell = cells_.data(); cell != end(); ++cell) {
      if (cell->used) visit(*cell);
    }
  }

  // `doomed` may be asked again about a cell that it has spared.
  template <typename Doomed>
  void EraseIf(const Doomed& doomed) {
    for (Cell* cell = cells_.data(); cell != end(); ++cell) {
      while (cell->used && doomed(*cell)) Erase(cell);
    }
    if (capacity_ > 8 * std::max(size_, kMinCapacity)) {
      Rebuild(std::max(2 * size_, kMinCapacity));
    }
  }

 private:
  static constexpr int64_t kMinCapacity = 16;

  Cell* end() const { return cells_.data() + capacity_; }
  Cell* Next(Cell* cell) const {
    return ++cell == end() ? cells_.data() : cell;
  }
  int64_t Distance(const Cell* from, const Cell* to) const {
    return to - from + (to < from ? capacity_ : 0);
  }

  // Homes keep their order at any capacity, so this reads and writes in order.
  void Rebuild(int64_t capacity) {
    MappedArray<Cell> other;
    other.Resize(capacity);
    std::swap(cells_, other);
    std::swap(capacity_, capacity);
    size_ = 0;
    for (const Cell* cell = other.data(); cell != other.data() + capacity;
         ++cell) {
      if (cell->used) Insert(*cell);
    }
  }

  MappedArray<Cell> cells_;
  int64_t capacity_ = 0;
  int64_t size_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_KEY_INDEX_H_
