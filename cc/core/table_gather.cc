#include "cc/core/table_gather.h"

#include <algorithm>
#include <memory>

#include "cc/core/tile.h"

namespace bhe {
namespace {

static_assert(kMaxTableBlocks <= kMaxSpanBlocks);

// How many keys lie between asking for a row and using it.
constexpr int64_t kPrefetchKeys = 16;

}  // namespace

Gather::Gather(const TableBatch& batch) : batch_(batch) {
  terms_.reserve(batch.keys.count);
  for (int64_t i = 0; i < batch.keys.count; ++i) {
    if (batch.keys.values[i] == batch.keys.mask) continue;
    const int64_t blocks = batch.blocknums != nullptr
                               ? batch.blocknums[i * batch.blocknums_stride]
                               : 0;
    terms_.push_back({batch.keys.values[i], static_cast<int32_t>(blocks), 0});
  }
  const std::unique_ptr<int32_t[]> cells(new int32_t[2 * terms_.size()]);
  distinct_.resize(terms_.size());
  distinct_.resize(
      NumberKeys(terms_.data(), terms_.size(), cells.get(), distinct_.data()));
}

int64_t Gather::Find(const Executor& executor, const TableState& state) {
  cells_.resize(size());
  executor.ForRanges(size(), kCostPerFind, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kFindChunk) {
      const int64_t count = std::min(kFindChunk, end - first);
      int64_t keys[kFindChunk];
      for (int64_t i = 0; i < count; ++i) keys[i] = distinct_[first + i].key;
      FindCells(state, keys, count, &cells_[first]);
      if (batch_.blocknums != nullptr) continue;
      for (int64_t i = first; i < first + count; ++i) {
        distinct_[i].blocks = PolicyWidth(state, cells_[i]);
      }
    }
  });
  first_block_.assign(size() + 1, 0);
  for (int64_t i = 0; i < size(); ++i) {
    first_block_[i + 1] = first_block_[i] + distinct_[i].blocks;
  }
  return first_block_.back();
}

void Gather::Pack(const Executor& executor, const TableState& state,
                  float* packed) const {
  const double cost = state.options.width() + kCostPerFind / 2;
  executor.ForRanges(size(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (const Cell* later =
              i + kPrefetchKeys < end ? cells_[i + kPrefetchKeys] : nullptr) {
        const Shard& shard = state.ShardOf(later->key);
        PrefetchRow(shard.values(*later), 0, shard.pool(*later).value_bytes());
      }
      state.Read(distinct_[i].key, cells_[i], distinct_[i].blocks,
                 packed + first_block_[i] * state.options.block_dim);
    }
  });
}

void Gather::Describe(int64_t* spans, int64_t* keys, int64_t* blocks,
                      float* counts) const {
  const Term* term = terms_.data();
  for (int64_t i = 0; i < batch_.keys.count; ++i) {
    if (batch_.keys.values[i] == batch_.keys.mask) {
      spans[i] = kMaskedSpan;
      continue;
    }
    const int32_t read = batch_.blocknums != nullptr
                             ? term->blocks
                             : distinct_[term->place].blocks;
    spans[i] = Span(first_block_[term->place], read);
    ++term;
  }
  for (const Distinct& entry : distinct_) {
    *keys++ = entry.key;
    *blocks++ = entry.blocks;
    *counts++ = entry.count;
  }
}

}  // namespace bhe
