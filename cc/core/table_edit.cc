#include "cc/core/table_edit.h"

#include <cmath>
#include <memory>
#include <vector>

#include "cc/core/distinct_keys.h"
#include "cc/core/table_moves.h"

namespace bhe {
namespace {

constexpr int64_t kPrefetchKeys = 16;

void RemoveKey(int64_t key, TableState& state) {
  Shard& shard = state.ShardOf(key);
  if (Cell* const cell = shard.index.Find(key)) {
    state.journal.NoteRemoval(state.step, key);
    shard.Erase(*cell);
  }
}

// Where each distinct key occurs last.
std::vector<int32_t> LastPlaces(const Keys& keys) {
  struct Term {
    int64_t key;
    float count;
    int32_t blocks, place;
  };
  std::vector<Term> terms(keys.count);
  for (int64_t i = 0; i < keys.count; ++i) terms[i].key = keys.values[i];
  const std::unique_ptr<int32_t[]> cells(new int32_t[2 * keys.count]);
  const std::unique_ptr<Distinct[]> distinct(new Distinct[keys.count]);
  std::vector<int32_t> places(
      NumberKeys(terms.data(), keys.count, cells.get(), distinct.get()));
  for (int32_t i = 0; i < keys.count; ++i) places[terms[i].place] = i;
  return places;
}

}  // namespace

void Upsert(const Executor& executor, const TableBatch& batch,
            const float* values, const float* frequencies, TableState& state) {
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
  const auto blocks_at = [&](int64_t i) {
    return static_cast<int>(batch.blocknums[i * batch.blocknums_stride]);
  };
  std::vector<int64_t> keys, removed;
  std::vector<int32_t> places = LastPlaces(batch.keys);
  keys.reserve(places.size());
  for (const int32_t i : places) {
    const bool kept = has_policy || blocks_at(i) > 0;
    if (kept) places[keys.size()] = i;
    (kept ? keys : removed).push_back(batch.keys.values[i]);
  }
  std::vector<Cell*> cells(keys.size());
  FindAllCells(executor, state, keys, cells.data());
  std::vector<Move> moves;
  moves.reserve(keys.size());
  for (int64_t k = 0; k < static_cast<int64_t>(keys.size()); ++k) {
    if (cells[k] == nullptr || cells[k]->stored != blocks_at(places[k]))
      moves.push_back({k, blocks_at(places[k])});
  }
  MoveKeys(executor, keys, moves, cells, state, /*set_values=*/false);

  const double cost = 4 * options.width() + kCostPerFind;
  executor.ForRanges(keys.size(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      if (k + kPrefetchKeys < end) __builtin_prefetch(cells[k + kPrefetchKeys]);
      Cell& cell = *cells[k];
      const Shard& shard = state.ShardOf(cell.key);
      EncodeValues(options.value_type, values + places[k] * options.width(),
                   cell.stored * options.block_dim, shard.values(cell));
      cell.granted = has_policy ? cell.stored : 0;
      cell.warm = has_policy;
      Counters& counters = shard.counters(cell);
      counters.last_step = static_cast<uint32_t>(state.step);
      if (frequencies != nullptr)
        state.policy.SetFrequency(frequencies[places[k]], counters);
    }
  });
  for (const int64_t key : removed) RemoveKey(key, state);
}

void Remove(const int64_t* keys, int64_t count, TableState& state) {
  ++state.edits;
  for (int64_t i = 0; i < count; ++i) RemoveKey(keys[i], state);
  state.journal.Trim(state.num_entries());
}

}  // namespace bhe
