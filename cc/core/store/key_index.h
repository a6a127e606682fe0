// From a key to where its row is: open addressing with linear probing.
//
// A cell takes 16 bytes and a growing index is 50% to 75% full, so a key costs
// 21 to 32 bytes here. A flag tells the used cells, so no key is reserved.
#ifndef BHE_CORE_STORE_KEY_INDEX_H_
#define BHE_CORE_STORE_KEY_INDEX_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cc/core/base/executor.h"
#include "cc/core/base/hash.h"
#include "cc/core/base/mapped_array.h"

namespace bhe {

struct Cell {
  int64_t key;
  // The key's row in the slab of its size class.
  uint32_t row;
  uint8_t size_class;
  // cc/core/store/row.h explains these two.
  uint8_t earned_blocks;
  bool warm_start;
  bool used;
};

// Only Reserve, Erase and Shrink move cells.
class KeyIndex {
 public:
  KeyIndex() { cells_.Resize(capacity_); }

  int64_t size() const { return size_; }
  Cell* cells() const { return cells_.data(); }
  int64_t capacity() const { return capacity_; }
  int64_t bytes() const { return capacity_ * sizeof(Cell); }

  // Where the search for `key` starts.
  Cell* Home(int64_t key) const {
    return cells_.data() +
           static_cast<int64_t>(__uint128_t{Fmix64(key)} * capacity_ >> 64);
  }
  // The same, and asks for the cells by which most searches have ended.
  BHE_INLINE Cell* PrefetchHome(int64_t key) const {
    Cell* const home = Home(key);
    __builtin_prefetch(home);
    __builtin_prefetch(home + 2);
    return home;
  }
  Cell* Find(int64_t key, Cell* home) const {
    for (Cell* cell = home; cell->used; cell = Next(cell)) {
      if (cell->key == key) return cell;
    }
    return nullptr;
  }
  Cell* Find(int64_t key) const { return Find(key, Home(key)); }

  // Makes room for `extra` insertions. Returns whether cells moved.
  bool Reserve(int64_t extra, const Executor& executor = Executor()) {
    if ((size_ + extra) * 4 <= capacity_ * 3) return false;
    Rebuild(2 * (size_ + extra), executor);
    return true;
  }

  // The key must be absent, and room reserved.
  Cell* Insert(const Cell& entry) {
    ++size_;
    return Place(entry);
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

  // Gives back the memory of an index that is mostly empty.
  void Shrink() {
    if (capacity_ > 8 * std::max(size_, kMinCapacity))
      Rebuild(std::max(2 * size_, kMinCapacity), Executor());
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

  Cell* Place(const Cell& entry) const {
    Cell* cell = Home(entry.key);
    while (cell->used) cell = Next(cell);
    *cell = entry;
    return cell;
  }

  // Homes keep their order at any capacity, so this reads and writes in order.
  // In a larger index, keys that an empty cell separated stay apart, so threads
  // can take the stretches between empty cells. A smaller one needs one thread.
  void Rebuild(int64_t capacity, const Executor& executor) {
    MappedArray<Cell> other;
    other.Resize(capacity);
    Populate(executor, other.data(), other.data() + capacity);
    std::swap(cells_, other);
    const int64_t count = std::exchange(capacity_, capacity);
    const auto old = [&](int64_t i) -> const Cell& {
      return other.data()[i < count ? i : i - count];
    };
    executor.ForRanges(count, 2 * kCostPerRow, [&](int64_t begin, int64_t end) {
      while (old(begin).used) ++begin;
      while (old(end).used) ++end;
      // Picked out first, as a branch on `used` is a toss of a coin.
      constexpr int64_t kRun = 256;
      for (const Cell* run[kRun]; begin < end;) {
        const Cell** last = run;
        for (const int64_t stop = std::min(begin + kRun, end); begin < stop;
             ++begin) {
          *last = &old(begin);
          last += old(begin).used;
        }
        std::for_each(run, last, [&](const Cell* cell) { Place(*cell); });
      }
    });
  }

  MappedArray<Cell> cells_;
  int64_t capacity_ = kMinCapacity;
  int64_t size_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_STORE_KEY_INDEX_H_
