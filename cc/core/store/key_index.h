// From a key to where its row is: open addressing with linear probing.
//
// A cell takes 16 bytes and a growing index is 57% to 75% full, so a key costs
// 21 to 28 bytes here. Under a limit on its bytes it is up to about 90% full.
// A tag tells the used cells, so no key is reserved.
//
// The index changes size a little at a time. Cells keep their order at any
// size, so those below a position have moved to the new array, and the others
// are still in the old one. Either way a search visits one array.
#ifndef BHE_CORE_STORE_KEY_INDEX_H_
#define BHE_CORE_STORE_KEY_INDEX_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/base/hash.h"
#include "cc/core/base/mapped_array.h"
#include "cc/core/store/key_range.h"

namespace bhe {

struct Cell {
  static uint8_t Tag(int size_class) {
    return static_cast<uint8_t>(size_class + 1);
  }
  BHE_INLINE bool used() const { return tag != 0; }
  BHE_INLINE int size_class() const { return tag - 1; }
  // Other threads may be looking for an unused cell.
  void SetSizeClass(int size_class) {
    __atomic_store_n(&tag, Tag(size_class), __ATOMIC_RELAXED);
  }

  int64_t key;
  // The key's row in the slab of its size class.
  uint32_t row;
  uint8_t tag;
  // cc/core/store/row.h explains these.
  std::array<uint8_t, 3> notes = {};
};

// The cells in which one array has the keys of a range.
struct CellSpan {
  int64_t size() const { return end - begin; }
  BHE_INLINE bool Holds(const Cell* cell) const {
    if (cell >= sure_begin && cell < sure_end) return cell->used();
    return cell->used() && range.Holds(cell->key);
  }

  KeyRange range = {};
  // Only near its ends can it have other keys too.
  Cell *begin = nullptr, *sure_begin = nullptr;
  Cell *sure_end = nullptr, *end = nullptr;
};

// Only Reserve, Erase and Shrink move cells.
class KeyIndex {
 public:
  KeyIndex() { arrays_[kNew] = Array(kMinCapacity); }

  int64_t size() const { return size_; }
  int64_t bytes() const;

  // Where the search for `key` starts.
  BHE_INLINE Cell* Home(int64_t key) const {
    const uint64_t hash = Fmix64(key);
    return ArrayOf(hash).Home(hash);
  }
  // Asks for the cells by which most searches from `home` have ended.
  BHE_INLINE static void Prefetch(const Cell* home) {
    __builtin_prefetch(home);
    __builtin_prefetch(home + 2);
  }
  BHE_INLINE Cell* PrefetchHome(int64_t key) const {
    Cell* const home = Home(key);
    Prefetch(home);
    return home;
  }
  BHE_INLINE static Cell* Find(int64_t key, Cell* home) {
    for (Cell* cell = home; cell->used(); ++cell) {
      if (cell->key == key) return cell;
    }
    return nullptr;
  }
  Cell* Find(int64_t key) const { return Find(key, Home(key)); }

  // Makes room for `extra` insertions. Returns whether cells moved.
  bool Reserve(int64_t extra, const Executor& executor = Executor());

  // The key must be absent, and room reserved.
  Cell* Insert(const Cell& entry) {
    CountInsertion(entry.key);
    return Place(entry);
  }
  // The same in two parts. Threads may call Place at once, and nothing else.
  void CountInsertion(int64_t key) {
    ++size_;
    fullest_ = std::max(fullest_, ++RegionOf(key));
  }
  Cell* Place(const Cell& entry) const { return Place(entry, Home(entry.key)); }

  // Closes the gap by moving later cells back, which leaves no tombstone.
  void Erase(Cell* gap) {
    const Array& array = ArrayOf(Fmix64(gap->key));
    --RegionOf(gap->key);
    for (Cell* cell = gap + 1; cell->used(); ++cell) {
      if (array.Home(Fmix64(cell->key)) <= gap) {
        *gap = *cell;
        gap = cell;
      }
    }
    gap->tag = 0;
    --size_;
  }

  std::array<CellSpan, 2> Spans(KeyRange range) const;
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const CellSpan& span : Spans({})) {
      for (Cell* cell = span.begin; cell != span.end; ++cell) {
        if (span.Holds(cell)) visit(*cell);
      }
    }
  }

  // The index stays within these bytes, unless that would make it too full.
  void Limit(double bytes) { most_cells_ = bytes / sizeof(Cell); }
  // Gives back the memory of an index that is mostly empty or over its limit,
  // or goes on with that. It moves about `most_keys` keys. If that is infinite,
  // it keeps no room for the next step's keys.
  void Shrink(double most_keys, const Executor& executor = Executor());

 private:
  static constexpr int64_t kMinCapacity = 16;
  static constexpr int kNew = 0, kOld = 1;
  static constexpr int kRegions = 32;

  // No search wraps around. As many cells again follow the last home, in pages
  // that take memory only if they are used.
  struct Array {
    Array() = default;
    explicit Array(int64_t capacity) : capacity(capacity) {
      cells.Resize(2 * capacity + 1);
    }
    BHE_INLINE Cell* Home(uint64_t hash) const {
      return cells.data() +
             static_cast<int64_t>(
                 __uint128_t{hash} * static_cast<uint64_t>(capacity) >> 64);
    }
    // The home of the first key at a position.
    Cell* At(int64_t position) const {
      return position < kPositions ? Home(static_cast<uint64_t>(position) << 32)
                                   : cells.data() + capacity;
    }
    CellSpan Span(KeyRange range) const;

    MappedArray<Cell> cells;
    int64_t capacity = 0;
  };

  BHE_INLINE const Array& ArrayOf(uint64_t hash) const {
    return arrays_[static_cast<int64_t>(hash >> 32) >= moved_];
  }
  BHE_INLINE static Cell* Place(const Cell& entry, Cell* cell) {
    for (uint8_t unused = 0;; ++cell, unused = 0) {
      if (__atomic_load_n(&cell->tag, __ATOMIC_RELAXED) == 0 &&
          __atomic_compare_exchange_n(&cell->tag, &unused, entry.tag, false,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        break;
    }
    cell->key = entry.key;
    cell->row = entry.row;
    cell->notes = entry.notes;
    return cell;
  }

  int64_t& RegionOf(int64_t key) {
    return regions_[Scale(PositionOf(key), kRegions)];
  }
  // The keys that the index has to be large enough for.
  int64_t Load() const;
  // The insertions after which an array would be too full even for a limit.
  int64_t Spare(const Array& array) const;
  // The capacity that is `wanted`, or else as little over the limit as can be.
  int64_t Limited(int64_t wanted) const;
  void FindFullest() {
    fullest_ = *std::max_element(regions_.begin(), regions_.end());
  }
  bool moving() const { return moved_ < kPositions; }
  void StartMoving(Array array, int64_t insertions_left);
  // Moves the keys of this share of all positions.
  void Move(double share, const Executor& executor);

  Array arrays_[2];
  // The positions below this are in the new array.
  int64_t moved_ = kPositions;
  // The move must be over after so many more.
  int64_t insertions_left_ = 0;
  int64_t size_ = 0;
  double most_cells_ = INFINITY;
  // About the most insertions of one recent step. Each Shrink lowers it.
  int64_t burst_ = 0;
  // Keys are erased a range at a time, so some parts of the index are fuller
  // than others. These are the keys of each part, and at least the most of any.
  std::array<int64_t, kRegions> regions_ = {};
  int64_t fullest_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_KEY_INDEX_H_
