#include <utility>

#include "cc/core/snapshot.h"

namespace bhe {

SnapshotWriter::SnapshotWriter(Table& table, size_t chunk_bytes)
    : pause_(table),
      chunk_bytes_(chunk_bytes),
      keys_(pause_.state().SortedKeys(0)),
      part_due_(table.options().part.count > 1),
      budget_due_(table.options().has_budget()),
      arrays_(pause_.state()) {
  table.WithParking([&](const Parking& parking) {
    next_ticket_ = parking.next_ticket;
    for (const Parked& bay : parking.bays) {
      if (bay.gradient != nullptr) parked_.push_back(bay);
    }
  });
}

SnapshotWriter::SnapshotWriter(Table& table, std::vector<int64_t> keys,
                               uint64_t checksum)
    : pause_(table),
      chunk_bytes_(kChunkBytes),
      keys_(std::move(keys)),
      next_ticket_(table.WithParking(
          [](const Parking& parking) { return parking.next_ticket; })),
      checksum_(checksum) {}

void SnapshotWriter::PutHeader(ChunkWriter& chunk) const {
  const TableState& state = pause_.state();
  chunk.Put<int64_t>(state.options.block_dim);
  chunk.Put<int64_t>(state.options.num_blocks);
  chunk.Put(state.options.value_type);
  chunk.Put(state.options.policy.rule);
  chunk.Put<uint64_t>(state.seed);
  chunk.Put(state.initial.data(), state.initial.size());
  chunk.Put(state.slot_layout.kind);
  chunk.Put<uint8_t>(state.slot_layout.options);
  chunk.Put<float>(state.slot_layout.first_value);
  chunk.Put<int64_t>(state.step);
  chunk.Put<int64_t>(state.evictions);
  chunk.Put<int64_t>(state.policy.folds());
  chunk.Put(state.policy.thresholds().data(), state.options.num_blocks);
  chunk.Put<uint64_t>(next_ticket_);
  chunk.Put<uint64_t>(keys_.size());
  chunk.Put<uint64_t>(parked_.size());
}

std::string SnapshotWriter::Next() {
  if (std::exchange(part_due_, false)) {
    ChunkWriter chunk(kPartMagic);
    chunk.Put<int64_t>(pause_.state().options.part.index);
    chunk.Put<int64_t>(pause_.state().options.part.count);
    return chunk.Finish(checksum_);
  }
  if (std::exchange(budget_due_, false)) {
    ChunkWriter chunk(kBudgetMagic);
    chunk.Put(BudgetHeader::Of(pause_.state()));
    return chunk.Finish(checksum_);
  }
  ChunkWriter chunk;
  if (!std::exchange(started_, true)) {
    PutHeader(chunk);
  } else if (!arrays_.empty()) {
    const auto [data, size] = arrays_.Take(chunk_bytes_);
    chunk.Put(data, size);
  } else if (keys_done_ < keys_.size()) {
    do {
      const int64_t key = keys_[keys_done_];
      const Shard& shard = pause_.state().ShardOf(key);
      const Cell& cell = *shard.index.Find(key);
      chunk.Put<int64_t>(key);
      chunk.Put<uint8_t>(cell.stored);
      chunk.Put<uint8_t>(cell.granted);
      chunk.Put<uint8_t>(cell.warm);
      chunk.Put(shard.counters(cell));
      chunk.Put(shard.values(cell), shard.pool(cell).value_bytes());
      chunk.Put(shard.slots(cell), shard.pool(cell).slot_floats());
    } while (++keys_done_ < keys_.size() && chunk.size() < chunk_bytes_);
  } else if (parked_done_ < parked_.size()) {
    const Parked& bay = parked_[parked_done_++];
    const SparseGradient& gradient = *bay.gradient;
    chunk.Put<uint64_t>(bay.ticket);
    chunk.Put<uint8_t>(bay.age);
    chunk.Put<uint8_t>(bay.displaced);
    chunk.Put<double>(gradient.norm);
    chunk.Put<uint64_t>(gradient.size());
    chunk.Put(gradient.keys.data(), gradient.size());
    chunk.Put(gradient.counts.data(), gradient.size());
    chunk.Put(gradient.blocks.data(), gradient.size());
    chunk.Put(gradient.values.get(), gradient.offsets.back());
  } else {
    return "";
  }
  return chunk.Finish(checksum_);
}

}  // namespace bhe
