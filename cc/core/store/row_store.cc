#include "cc/core/store/row_store.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace bhe {
namespace {

// How many rows lie between asking for memory and using it.
constexpr int64_t kPrefetchRows = 16;

void CopyBytes(const void* from, int64_t count, void* to) {
  std::copy_n(static_cast<const char*>(from), count, static_cast<char*>(to));
}

}  // namespace

RowStore::RowStore(ValueType value_type, const std::vector<int64_t>& columns,
                   int64_t num_shards, bool only_counts)
    : value_type_(value_type),
      sharded_(num_shards > 1),
      only_counts_(only_counts),
      shards_(num_shards) {
  for (Shard& shard : shards_) {
    for (const int64_t each : columns) {
      const int64_t count_bytes = each == 1 ? 0 : sizeof(float);
      shard.slabs.emplace_back(each, SizeOf(value_type),
                               only_counts ? count_bytes : sizeof(Counters));
    }
  }
}

int64_t RowStore::size() const {
  int64_t count = 0;
  for (const Shard& shard : shards_) count += shard.index.size();
  return count;
}

std::vector<int64_t> RowStore::KeysBySizeClass() const {
  std::vector<int64_t> counts(num_size_classes());
  for (const Shard& shard : shards_) {
    for (size_t c = 0; c < counts.size(); ++c)
      counts[c] += shard.slabs[c].live();
  }
  return counts;
}

std::vector<int64_t> RowStore::KeysByShard() const {
  std::vector<int64_t> counts;
  for (const Shard& shard : shards_) counts.push_back(shard.index.size());
  return counts;
}

StoreBytes RowStore::bytes() const {
  StoreBytes bytes;
  for (const Shard& shard : shards_) {
    bytes.overhead += shard.index.bytes();
    for (const Slab& slab : shard.slabs) {
      const int64_t slot_bytes = slab.slot_floats() * sizeof(float);
      bytes.values += slab.live() * slab.value_bytes();
      bytes.slots += slab.live() * slot_bytes;
      bytes.overhead +=
          slab.end() * slab.counter_bytes() +
          (slab.end() - slab.live()) * (slab.value_bytes() + slot_bytes);
    }
  }
  return bytes;
}

void RowStore::Find(const int64_t* keys, int64_t count, Row* rows) const {
  for (int64_t first = 0; first < count; first += kMostInRun) {
    FindRun(keys + first, std::min(kMostInRun, count - first),
            [to = rows + first](int64_t i, Row row) { to[i] = row; });
  }
}

std::vector<Row> RowStore::Find(const Executor& executor,
                                const std::vector<int64_t>& keys) const {
  std::vector<Row> rows(keys.size());
  executor.ForRanges(keys.size(), kCostPerFind, [&](int64_t i, int64_t end) {
    Find(&keys[i], end - i, &rows[i]);
  });
  return rows;
}

bool RowStore::Reserve(const Executor& executor,
                       const std::vector<int64_t>& keys,
                       const std::vector<Resizing>& changes,
                       const std::vector<Row>& rows) {
  const int64_t classes = num_size_classes();
  std::vector<int64_t> new_keys(shards_.size());
  std::vector<int64_t> new_rows(shards_.size() * classes);
  for (const auto [place, size_class] : changes) {
    const int64_t shard = sharded_ ? ShardIndex(keys[place]) : 0;
    new_keys[shard] += !rows[place];
    ++new_rows[shard * classes + size_class];
  }
  bool moved = false;
  for (size_t s = 0; s < shards_.size(); ++s) {
    for (int64_t c = 0; c < classes; ++c) {
      shards_[s].slabs[c].Reserve(new_rows[s * classes + c]);
      shards_[s].slabs[c].Populate(executor, new_rows[s * classes + c]);
    }
    moved |= shards_[s].index.Reserve(new_keys[s], executor);
  }
  return moved;
}

void RowStore::Fill(Row from, Row to, const ColumnSource* source,
                    int64_t step) const {
  const int64_t before = from ? from.columns() : 0, after = to.columns();
  const int64_t kept = std::min(before, after), size = SizeOf(value_type_);
  if (kept > 0) {
    CopyBytes(from.values(), kept * size, to.values());
    for (int s = 0; s < slot_layout_.count(); ++s)
      slot_layout_.Copy(slot_layout_.Before(s), from.slots(), before, s,
                        to.slots(), after);
  }
  slot_layout_.Fill(kept, after, to.slots());
  to.SetCounters(from ? from.GetCounters()
                      : Counters{0, 0, static_cast<uint32_t>(step)});
  if (source == nullptr || kept == after || size == 0) return;
  if (value_type_ == ValueType::kFloat32)
    return source->ReadUnstored(to.key(), kept, after, to.floats());
  float values[kMaxTableWidth];
  source->ReadUnstored(to.key(), kept, after, values);
  EncodeValues(value_type_, values + kept, after - kept,
               to.values() + kept * size);
}

void RowStore::Resize(const Executor& executor,
                      const std::vector<int64_t>& keys,
                      const std::vector<Resizing>& changes,
                      const ColumnSource* source, int64_t step,
                      std::vector<Row>& rows) {
  if (changes.empty()) return;
  const auto count = static_cast<int64_t>(changes.size());
  // For each change, the row that it takes, and then the one that it gives up.
  struct Move {
    uint32_t row;
    int size_class;
  };
  const std::unique_ptr<Move[]> moves(new Move[count]);
  if (Reserve(executor, keys, changes, rows)) {
    executor.ForRanges(keys.size(), kCostPerFind, [&](int64_t i, int64_t end) {
      Find(&keys[i], end - i, &rows[i]);
    });
  }
  for (int64_t m = 0; m < count; ++m) {
    const auto [place, size_class] = changes[m];
    Shard& shard = ShardOf(keys[place]);
    if (!rows[place]) shard.index.CountInsertion(keys[place]);
    moves[m] = {shard.slabs[size_class].Allocate(), size_class};
  }

  const double cost = 16 * columns(num_size_classes() - 1) + 2 * kCostPerFind;
  executor.ForRanges(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t m = begin; m < end; ++m) {
      if (m + kPrefetchRows < end) {
        const int64_t later = keys[changes[m + kPrefetchRows].place];
        const Cell* const home = ShardOf(later).index.Home(later);
        __builtin_prefetch(home);
        __builtin_prefetch(home + 4);  // The search for a free cell is longer.
      }
      if (const int64_t k = m + kPrefetchRows / 2;
          k < end && rows[changes[k].place])
        rows[changes[k].place].PrefetchAll();
      const int64_t key = keys[changes[m].place];
      const Shard& shard = ShardOf(key);
      Row& row = rows[changes[m].place];
      const int size_class = moves[m].size_class;
      if (!row) {
        // Filled first, as other threads may still try for the placed cell.
        Cell entry{key, moves[m].row, Cell::Tag(size_class), {0, 0, mark_}};
        Fill(Row(), shard.View(&entry), source, step);
        row = shard.View(shard.index.Place(entry));
        moves[m].size_class = kErased;
        continue;
      }
      Cell before = *row.cell_;
      row.cell_->row = moves[m].row;
      row.cell_->SetSizeClass(size_class);
      Fill(shard.View(&before), row, source, step);
      moves[m] = {before.row, before.size_class()};
    }
  });
  for (int64_t m = 0; m < count; ++m) {
    if (moves[m].size_class == kErased) continue;
    ShardOf(keys[changes[m].place])
        .slabs[moves[m].size_class]
        .Free(moves[m].row);
  }
}

void RowStore::Insert(const RowImage* images, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (const int64_t k = i + kPrefetchRows; k < count)
      ShardOf(images[k].key).index.PrefetchHome(images[k].key);
    const RowImage& image = images[i];
    Shard& shard = ShardOf(image.key);
    Cell* cell = shard.index.Find(image.key);
    if (cell == nullptr) shard.index.Reserve(1);
    const bool stays =
        cell != nullptr && cell->size_class() == image.size_class;
    const Cell entry{
        image.key,
        stays ? cell->row : shard.slabs[image.size_class].Allocate(),
        Cell::Tag(image.size_class),
        {image.earned_blocks, image.warm_start, mark_}};
    if (cell == nullptr) {
      cell = shard.index.Insert(entry);
    } else {
      if (!stays) shard.slabs[cell->size_class()].Free(cell->row);
      *cell = entry;
    }
    const Row row = shard.View(cell);
    row.SetCounters(image.counters);
    CopyBytes(image.values, row.value_bytes(), row.values());
    if (image.slots != nullptr) {
      CopyBytes(image.slots, row.slot_floats() * sizeof(float), row.slots());
    } else {
      slot_layout_.Fill(0, row.columns(), row.slots());
    }
  }
}

void RowStore::Insert(const RowStore& other) {
  // The keys come in the order of their hashes, so in an index that grew as
  // they came they would pile up at one end.
  for (size_t s = 0; s < shards_.size(); ++s)
    shards_[s].index.Reserve(other.shards_[s].index.size());
  other.ForEach([&](Row row) {
    const RowImage image = row.Image();
    Insert(&image, 1);
  });
}

void RowStore::ReserveForNarrowing() {
  for (Shard& shard : shards_) {
    int64_t wider = 0;
    for (auto slab = shard.slabs.rbegin(); slab != shard.slabs.rend(); ++slab) {
      slab->Reserve(wider);
      wider += slab->live();
    }
  }
}

void RowStore::NarrowCell(Shard& shard, Cell& cell, int size_class) {
  if (size_class == cell.size_class()) return;
  Cell before = cell;
  if (size_class == kErased) {
    shard.index.Erase(&cell);
  } else {
    cell.row = shard.slabs[size_class].Allocate();
    cell.SetSizeClass(size_class);
    Fill(shard.View(&before), shard.View(&cell), nullptr, 0);
  }
  shard.slabs[before.size_class()].Free(before.row);
}

std::vector<int64_t> RowStore::SortedKeys(int min_size_class) const {
  std::vector<int64_t> keys;
  keys.reserve(size());
  ForEach([&](Row row) {
    if (row.size_class() >= min_size_class) keys.push_back(row.key());
  });
  std::sort(keys.begin(), keys.end());
  return keys;
}

void RowStore::SetSlotLayout(SlotLayout layout, const SlotSources& sources) {
  if (!sources.KeepAll(slot_layout_.count())) {
    std::vector<MappedArray<float>> arrays;
    for (const Shard& shard : shards_) {
      for (const Slab& slab : shard.slabs)
        arrays.push_back(slab.MakeSlots(layout.all().Floats(slab.columns())));
    }
    auto array = arrays.begin();
    for (Shard& shard : shards_) {
      for (Slab& slab : shard.slabs) {
        const int64_t width = slab.columns(),
                      floats = layout.all().Floats(width);
        for (int64_t row = 0; row < slab.end(); ++row) {
          float* const to = array->data() + row * floats;
          layout.Fill(0, width, to);
          sources.Copy(slab.slots(row), width, layout, to, width);
        }
        slab.SetSlots(std::move(*array++), floats);
      }
    }
  }
  slot_layout_ = std::move(layout);
}

void RowStore::CopySlots(const RowStore& from, const SlotSources& sources) {
  ForEach([&](Row row) {
    const int64_t key = row.key();
    Row old;
    from.Find(&key, 1, &old);
    if (old)
      sources.Copy(old.slots(), old.columns(), slot_layout_, row.slots(),
                   row.columns());
  });
}

void RowStore::LimitOverhead(double bytes) {
  most_overhead_ = bytes;
  bytes -= this->bytes().overhead;
  for (Shard& shard : shards_)
    shard.index.Limit(shard.index.bytes() + bytes / shards_.size());
}

void RowStore::Compact(const Executor& executor, double most_keys) {
  for (Shard& shard : shards_)
    shard.index.Shrink(most_keys / shards_.size(), executor);
  CompactSlabs(executor, most_keys);
}

void RowStore::CompactSlabs(const Executor& executor, double most_keys) {
  // Returns whether rows have to move. They do so in a pass over the index,
  // which a few small holes are not worth.
  const int64_t haste = bytes().overhead > most_overhead_ ? 4 : 1;
  const auto trim = [&] {
    bool stuck = false;
    for (Shard& shard : shards_) {
      for (Slab& slab : shard.slabs) {
        const auto is_sparse = [&] {
          const int64_t holes = haste * (slab.end() - slab.live());
          return holes > slab.live() / 4 &&
                 holes * slab.row_bytes() > shard.index.size() / 2;
        };
        stuck |= is_sparse() && !slab.Trim(most_keys / shards_.size()) &&
                 is_sparse();
      }
    }
    return stuck;
  };
  if (!trim() && compacted_ == 0) return;

  struct Move {
    Row row;
    uint32_t place;
  };
  const KeyRange range = KeyRange::From(compacted_, most_keys / (size() + 1));
  Parts<Move> parts = Collect<Move>(executor, range, [](Row row, auto& moves) {
    if (row.cell_->row >= row.slab().live())
      moves.push_back({row, row.cell_->row});
  });
  for (std::vector<Move>& moves : parts) {
    for (auto& [row, place] : moves)
      place = ShardOf(row.key()).slabs[row.size_class()].Lower(place);
  }
  executor.Run(parts.size(),
               executor.ThreadsFor(4. * SizeOf(parts) * kCostPerFind),
               [&](int64_t p) {
                 const std::vector<Move>& moves = parts[p];
                 for (size_t m = 0; m < moves.size(); ++m) {
                   if (m + kPrefetchRows < moves.size())
                     moves[m + kPrefetchRows].row.PrefetchAll();
                   const auto [row, place] = moves[m];
                   row.slab().Copy(std::exchange(row.cell_->row, place), place);
                 }
               });
  compacted_ = range.end % kPositions;
  if (compacted_ == 0) trim();
}

}  // namespace bhe
