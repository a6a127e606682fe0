#include "cc/core/table_edit.h"

#include <cmath>

namespace bhe {
namespace {

void RemoveKey(int64_t key, TableState& state) {
  Shard& shard = state.ShardOf(key);
  if (Cell* const cell = shard.index.Find(key)) {
    state.journal.NoteRemoval(state.step, key);
    shard.pools[cell->stored].Free(cell->row);
    shard.index.Erase(cell);
  }
}

}  // namespace

void Upsert(const TableBatch& batch, const float* values,
            const float* frequencies, TableState& state) {
  for (int64_t i = 0; frequencies != nullptr && i < batch.keys.count; ++i) {
    if (!(frequencies[i] >= 0) || std::isinf(frequencies[i])) {
      Refuse("frequencies[", i, "] = ", frequencies[i],
             " is impossible; use finite numbers from 0 up");
    }
  }
  ++state.edits;
  state.journal.NoteUpsert(state.step);
  state.journal.Trim(state.num_entries());
  const TableOptions& options = state.options;
  const bool has_policy = options.policy.rule != PolicyRule::kNone;
  for (int64_t i = 0; i < batch.keys.count; ++i) {
    const int64_t key = batch.keys.values[i];
    const auto blocks =
        static_cast<int>(batch.blocknums[i * batch.blocknums_stride]);
    if (blocks == 0 && !has_policy) {
      RemoveKey(key, state);
      continue;
    }
    Shard& shard = state.ShardOf(key);
    Cell* cell = shard.index.Find(key);
    if (cell == nullptr) {
      shard.index.Reserve(1);
      cell = state.Insert(key, blocks);
    }
    state.SetStored(*cell, blocks);
    EncodeValues(options.value_type, values + i * options.width(),
                 blocks * options.block_dim, shard.values(*cell));
    cell->granted = has_policy ? cell->stored : 0;
    cell->warm = has_policy;
    Counters& counters = shard.counters(*cell);
    counters.last_step = static_cast<uint32_t>(state.step);
    if (frequencies != nullptr)
      state.policy.SetFrequency(frequencies[i], counters);
  }
}

void Remove(const int64_t* keys, int64_t count, TableState& state) {
  ++state.edits;
  for (int64_t i = 0; i < count; ++i) RemoveKey(keys[i], state);
  state.journal.Trim(state.num_entries());
}

}  // namespace bhe
