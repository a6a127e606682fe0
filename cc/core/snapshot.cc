#include "cc/core/snapshot.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace bhe {
namespace {

void Require(bool holds) {
  if (!holds) RefuseSnapshot("it is damaged, as it holds impossible values");
}

std::string Describe(int64_t num_blocks, int64_t block_dim, ValueType type,
                     PolicyRule rule) {
  return std::to_string(num_blocks) + " blocks of " +
         std::to_string(block_dim) + " " + NameOf(type) +
         " values and the policy rule \"" + NameOf(rule) + "\"";
}

// A count of steps, folds or evictions, with room to go on counting.
int64_t GetCount(ChunkReader& chunk) {
  const auto count = chunk.Get<int64_t>();
  Require(count >= 0 && count < std::numeric_limits<int64_t>::max() / 2);
  return count;
}

bool IsFrequency(float value) { return value >= 0 && std::isfinite(value); }

}  // namespace

SnapshotWriter::SnapshotWriter(Table& table, size_t chunk_bytes)
    : pause_(table),
      chunk_bytes_(chunk_bytes),
      keys_(pause_.state().SortedKeys(0)) {
  table.WithParking([&](const Parking& parking) {
    next_ticket_ = parking.next_ticket;
    for (const Parked& bay : parking.bays) {
      if (bay.gradient != nullptr) parked_.push_back(bay);
    }
  });
}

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
  ChunkWriter chunk;
  if (!std::exchange(started_, true)) {
    PutHeader(chunk);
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

void SnapshotReader::Feed(std::string_view chunks) {
  Require(!std::exchange(failed_, true));
  for (ChunkReader stream(chunks); !stream.empty();) {
    ChunkReader chunk = stream.GetChunk(checksum_);
    if (!state_) {
      GetHeader(chunk);
    } else if (keys_left_ > 0) {
      for (; keys_left_ > 0 && !chunk.empty(); --keys_left_) GetEntry(chunk);
    } else {
      Require(parked_left_-- > 0);
      GetParked(chunk);
    }
    Require(chunk.empty());
  }
  failed_ = false;
}

void SnapshotReader::Finish() {
  if (std::exchange(failed_, true) || !state_ || keys_left_ > 0 ||
      parked_left_ > 0) {
    RefuseSnapshot("it is cut short");
  }
  table_.Write([&](TableState& state) {
    std::swap(state, *state_);
    table_.WithParking([&](Parking& parking) { parking.Merge(parking_); });
  });
  state_.reset();
}

void SnapshotReader::GetHeader(ChunkReader& chunk) {
  const TableOptions& options = table_.options();
  const auto block_dim = chunk.Get<int64_t>();
  const auto num_blocks = chunk.Get<int64_t>();
  const auto type = chunk.Get<ValueType>();
  const auto rule = chunk.Get<PolicyRule>();
  Require(type <= ValueType::kBfloat16 && rule <= PolicyRule::kDeepRec);
  const std::string theirs = Describe(num_blocks, block_dim, type, rule);
  const std::string ours = Describe(options.num_blocks, options.block_dim,
                                    options.value_type, options.policy.rule);
  if (theirs != ours) {
    RefuseSnapshot("it has ", theirs, ", but \"", table_.name(), "\" has ",
                   ours,
                   "; load it into a variable like the saved one, then use "
                   "export() and upsert()");
  }

  const auto seed = chunk.Get<uint64_t>();
  std::vector<float> initial(kInitialRows * options.width());
  chunk.Get(initial.data(), initial.size());
  TableState& state = state_.emplace(options, seed, initial.data());

  const SlotLayout layout{chunk.Get<RuleKind>(), chunk.Get<uint8_t>(),
                          chunk.Get<float>()};
  Require(layout.kind <= RuleKind::kFtrl && layout.count() <= kMaxSlots);
  state.SetRule(layout);
  state.scans = 0;
  state.step = GetCount(chunk);
  state.evictions = GetCount(chunk);
  const int64_t folds = GetCount(chunk);
  std::vector<double> thresholds(num_blocks);
  chunk.Get(thresholds.data(), thresholds.size());
  state.policy.Restore(folds, std::move(thresholds));
  parking_.next_ticket = chunk.Get<uint64_t>();
  keys_left_ = chunk.Get<uint64_t>();
  parked_left_ = chunk.Get<uint64_t>();
}

void SnapshotReader::GetEntry(ChunkReader& chunk) {
  Cell cell{chunk.Get<int64_t>(),      0,
            chunk.Get<uint8_t>(),      chunk.Get<uint8_t>(),
            chunk.Get<uint8_t>() != 0, true};
  const auto counters = chunk.Get<Counters>();
  Require(last_key_ < cell.key &&
          std::max(cell.stored, cell.granted) <= state_->options.num_blocks &&
          IsFrequency(counters.freq_acc) && IsFrequency(counters.speed));
  last_key_ = cell.key;

  // Memory follows the entries that really come, not the header's count.
  Shard& shard = state_->ShardOf(cell.key);
  shard.index.Reserve(1);
  cell.row = shard.pools[cell.stored].Allocate();
  shard.index.Insert(cell);
  shard.counters(cell) = counters;
  chunk.Get(shard.values(cell), shard.pool(cell).value_bytes());
  chunk.Get(shard.slots(cell), shard.pool(cell).slot_floats());
}

void SnapshotReader::GetParked(ChunkReader& chunk) {
  const auto gradient = std::make_shared<SparseGradient>();
  const Parked bay{gradient, chunk.Get<uint64_t>(), chunk.Get<uint8_t>(),
                   chunk.Get<uint8_t>() != 0};
  gradient->norm = chunk.Get<double>();
  const auto size = chunk.Get<uint64_t>();
  const auto get = [&](auto& array) {
    chunk.Expect(size, sizeof(array[0]));
    array.resize(size);
    chunk.Get(array.data(), size);
  };
  get(gradient->keys);
  get(gradient->counts);
  get(gradient->blocks);

  uint64_t blocks = 0;
  for (uint64_t i = 0; i < size; ++i) {
    Require(gradient->blocks[i] <= state_->options.num_blocks &&
            IsFrequency(gradient->counts[i]));
    blocks += gradient->blocks[i];
  }
  std::vector<int64_t> keys = gradient->keys;
  std::sort(keys.begin(), keys.end());
  Require(std::adjacent_find(keys.begin(), keys.end()) == keys.end());
  chunk.Expect(blocks, state_->options.block_dim * sizeof(float));
  gradient->AllocateValues(state_->options.block_dim);
  chunk.Get(gradient->values.get(), gradient->offsets.back());
  parking_.bays[bay.ticket % kBays] = bay;
}

}  // namespace bhe
