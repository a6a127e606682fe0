// From int64 keys to rows of a few fixed widths, which are its size classes.
//
// The store knows nothing of blocks, frequencies or budgets: a width policy
// tells it what class each key is to have. Every call takes a batch of keys or
// a range of the store, and nothing outside this folder sees the index or the
// slabs. It has no lock of its own.
//
// A key lives in shard `key mod num_shards`, which has an index and one slab
// for each class. With classes of 0, 4 and 8 columns:
//
//   index    7 -> class 2, row 0;  9 -> class 1, row 0;  3 -> class 0, row 0
//   slab 0   3's counters alone
//   slab 1   9's 4 values, slots and counters
//   slab 2   7's 8 values, slots and counters
#ifndef BHE_CORE_STORE_ROW_STORE_H_
#define BHE_CORE_STORE_ROW_STORE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/base/value_type.h"
#include "cc/core/store/row.h"
#include "cc/core/store/slot_layout.h"

namespace bhe {

// Rows are worked on in buffers on the stack.
inline constexpr int64_t kMaxTableWidth = 4096;

// Says what a key reads in the columns that it does not store.
class ColumnSource {
 public:
  virtual ~ColumnSource() = default;
  // Writes to[begin] to to[end - 1].
  virtual void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                            float* to) const = 0;
};

// keys[place] is to have this size class, which is not the one that it has.
struct Resizing {
  int64_t place;
  int size_class;
};

struct StoreBytes {
  int64_t values = 0;
  int64_t slots = 0;
  int64_t overhead = 0;  // The index, the counters, and free rows.
};

class RowStore {
 public:
  // As a size class that Narrow is to give a key, this erases it.
  static constexpr int kErased = -1;
  static constexpr int kMaxSizeClasses = 255;

  // `columns` has the width of each size class, ascending. With `only_counts`,
  // a row has one of its three counters.
  RowStore(ValueType value_type, const std::vector<int64_t>& columns,
           int64_t num_shards, bool only_counts = false);

  ValueType value_type() const { return value_type_; }
  const SlotLayout& slot_layout() const { return slot_layout_; }
  int num_size_classes() const { return shards_[0].slabs.size(); }
  int64_t columns(int size_class) const {
    return shards_[0].slabs[size_class].columns();
  }
  int64_t size() const;
  std::vector<int64_t> KeysBySizeClass() const;
  std::vector<int64_t> KeysByShard() const;
  StoreBytes bytes() const;

  // Finding.

  // The row of each key, or none. The first runs on the calling thread.
  void Find(const int64_t* keys, int64_t count, Row* rows) const;
  std::vector<Row> Find(const Executor& executor,
                        const std::vector<int64_t>& keys) const;
  // Calls `visit(i, row)` for each of up to kMostInRun keys. Only the row's key
  // and notes are at hand.
  static constexpr int64_t kMostInRun = 256;
  template <typename Visit>
  BHE_INLINE inline void FindRun(const int64_t* keys, int64_t count,
                                 const Visit& visit) const;
  // Calls `visit(i, row)` for each i from `begin` to `end`, with the row's
  // values already on their way, and its counters too if its mark is old.
  template <typename Visit>
  void FindEach(const int64_t* keys, int64_t begin, int64_t end,
                const Visit& visit) const {
    const auto prefetch = [this](Row row) BHE_INLINE {
      row.PrefetchValues();
      if (!only_counts_ && row.mark() != mark_) row.PrefetchCounters();
    };
    FindAndPrefetch(keys, begin, end, prefetch, visit);
  }
  template <typename Visit>
  void FindEach(const std::vector<int64_t>& keys, const Visit& visit) const {
    FindEach(keys.data(), 0, keys.size(), visit);
  }
  // The same, with only the row's counters on their way.
  template <typename Visit>
  void FindEachCounters(const int64_t* keys, int64_t begin, int64_t end,
                        const Visit& visit) const {
    const auto prefetch = [](Row row) BHE_INLINE { row.PrefetchCounters(); };
    FindAndPrefetch(keys, begin, end, prefetch, visit);
  }

  // Inserting and resizing.

  // Gives distinct keys a first row, or one of another class. `rows` has the
  // row of each key or none, before and after. Columns that stay keep their
  // values and slots. New ones get fresh slots, and values from `source`; if
  // that is null, the caller has to write all values of the resized rows. A new
  // key counts as last updated at `step`. If memory runs out, nothing changes.
  void Resize(const Executor& executor, const std::vector<int64_t>& keys,
              const std::vector<Resizing>& changes, const ColumnSource* source,
              int64_t step, std::vector<Row>& rows);
  // Inserts whole rows, in place of any that their keys have. If memory runs
  // out, each key has its old row or its new one.
  void Insert(const RowImage* images, int64_t count);
  // The same with all rows of a store that has these classes, shards and slots.
  void Insert(const RowStore& other);

  // Narrowing and erasing, which keep a row's first columns or none.

  // Gives each of `keys` that is present the class `size_class_of(row)`, which
  // is no higher than its own, or kErased. If memory runs out, the keys so far
  // have changed.
  template <typename SizeClassOf>
  void Narrow(const int64_t* keys, int64_t count,
              const SizeClassOf& size_class_of);
  // The same for all keys, none of which may be erased. If memory runs out, it
  // does so before the first call.
  template <typename SizeClassOf>
  void NarrowAll(const SizeClassOf& size_class_of);
  // Calls `erasing(row)` for each key that is present. It needs no memory.
  template <typename Erasing>
  void Erase(const int64_t* keys, int64_t count, const Erasing& erasing) {
    Narrow(keys, count, [&](Row row) {
      erasing(row);
      return kErased;
    });
  }

  // Marking, for a change to all rows that is made a few at a time.

  // Every row falls one more change behind, up to kMostBehind. Returns the mark
  // of the rows that are up to date from now on, as new ones are.
  static constexpr int kMostBehind = 254;
  uint8_t Outdate() { return mark_ = mark_ % 255 + 1; }
  static int Behind(Row row, uint8_t mark) {
    return mark - row.mark() + 255 * (mark < row.mark());
  }
  void MarkUpToDate(Row row) const { row.mark() = mark_; }

  // Scanning. The order follows the layout, so no result may depend on it.

  // Calls `visit(row, results)` for each key of the ranges, on any number of
  // threads, and returns all that it appended. Counters are asked for ahead.
  // If memory runs out, some keys have been visited.
  template <typename Result, typename Visit>
  Parts<Result> Collect(const Executor& executor,
                        const std::vector<KeyRange>& ranges,
                        const Visit& visit) const;
  template <typename Result, typename Visit>
  Parts<Result> Collect(const Executor& executor, KeyRange range,
                        const Visit& visit) const {
    return Collect<Result>(executor, std::vector<KeyRange>{range}, visit);
  }
  // The keys for which `select(row)` says true, in the order in which Narrow
  // and Erase find them fastest.
  template <typename Select>
  std::vector<int64_t> Scan(const Executor& executor, const Select& select,
                            KeyRange range = {}) const {
    return Join(Collect<int64_t>(executor, range, [&](Row row, auto& keys) {
      if (select(row)) keys.push_back(row.key());
    }));
  }
  // Calls `visit(row)` for each key, on the calling thread.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const Shard& shard : shards_)
      shard.index.ForEach([&](Cell& cell) { visit(shard.View(&cell)); });
  }
  std::vector<int64_t> SortedKeys(int min_size_class = 0) const;

  // Upkeep.

  // The slots that have no source among the old ones start afresh. If memory
  // runs out, nothing changes.
  void SetSlotLayout(SlotLayout layout, const SlotSources& sources);
  // Copies slots from the rows that another store has for the same keys.
  void CopySlots(const RowStore& from, const SlotSources& sources);
  // Gives back the memory of an index or slabs that are mostly holes. A few
  // holes stay, for new keys to fill. It visits about `most_keys` keys, and the
  // next call goes on from there.
  void Compact(const Executor& executor, double most_keys = INFINITY);
  // Gives up some speed to keep the index, the counters and the holes within
  // about so many bytes.
  void LimitOverhead(double bytes);

 private:
  struct Shard {
    Row View(Cell* cell) const { return Row(cell, slabs.data()); }

    KeyIndex index;
    std::vector<Slab> slabs;
  };

  int64_t ShardIndex(int64_t key) const {
    const int64_t count = shards_.size();
    return (key % count + count) % count;
  }
  const Shard& ShardOf(int64_t key) const {
    return shards_[sharded_ ? ShardIndex(key) : 0];
  }
  Shard& ShardOf(int64_t key) {
    return shards_[sharded_ ? ShardIndex(key) : 0];
  }

  // Calls `prefetch(row)` for each row some turns before `visit(i, row)`.
  template <typename Prefetch, typename Visit>
  void FindAndPrefetch(const int64_t* keys, int64_t begin, int64_t end,
                       const Prefetch& prefetch, const Visit& visit) const;

  // Does all of Resize that can throw. Returns whether cells moved.
  bool Reserve(const Executor& executor, const std::vector<int64_t>& keys,
               const std::vector<Resizing>& changes,
               const std::vector<Row>& rows);
  void ReserveForNarrowing();
  // Fills `to` from `from`, which may be none.
  void Fill(Row from, Row to, const ColumnSource* source, int64_t step) const;
  void NarrowCell(Shard& shard, Cell& cell, int size_class);
  void CompactSlabs(const Executor& executor, double most_keys);

  ValueType value_type_;
  SlotLayout slot_layout_;
  bool sharded_;
  bool only_counts_;
  uint8_t mark_ = 1;  // Of the rows that are up to date.
  std::vector<Shard> shards_;
  // How far Compact has come with the slabs, or 0 if it is not at work.
  int64_t compacted_ = 0;
  double most_overhead_ = INFINITY;
};

}  // namespace bhe

#include "cc/core/store/row_store_loops.h"

#endif  // BHE_CORE_STORE_ROW_STORE_H_
