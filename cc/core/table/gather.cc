#include "cc/core/table/gather.h"

#include <algorithm>
#include <memory>

#include "cc/core/hashed/row_scheme.h"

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
    const int blocks = batch.blocknums != nullptr ? batch.blocks_at(i) : 0;
    terms_.push_back({batch.keys.values[i], blocks, 0});
  }
  const std::unique_ptr<int32_t[]> cells(new int32_t[2 * terms_.size()]);
  distinct_.resize(terms_.size());
  distinct_.resize(
      NumberKeys(terms_.data(), terms_.size(), cells.get(), distinct_.data()));
}

int64_t Gather::Find(const Executor& executor, const TableState& state) {
  std::vector<int64_t> keys(size());
  for (int64_t i = 0; i < size(); ++i) keys[i] = distinct_[i].key;
  rows_.resize(size());
  executor.ForRanges(size(), kCostPerFind, [&](int64_t begin, int64_t end) {
    state.store.FindEach(keys.data(), begin, end, [&](int64_t i, Row row) {
      rows_[i] = row;
      if (batch_.blocknums == nullptr)
        distinct_[i].blocks = state.policy->BlocksRead(row);
    });
  });
  first_block_.assign(size() + 1, 0);
  for (int64_t i = 0; i < size(); ++i) {
    first_block_[i + 1] = first_block_[i] + distinct_[i].blocks;
  }
  return first_block_.back();
}

void Gather::Pack(const Executor& executor, const TableState& state,
                  float* packed) const {
  const int64_t block_dim = state.options.block_dim;
  const double cost = state.options.width() + kCostPerFind / 2;
  executor.ForRanges(size(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kPrefetchKeys < end && rows_[i + kPrefetchKeys])
        rows_[i + kPrefetchKeys].PrefetchValues();
      state.Read(distinct_[i].key, rows_[i], distinct_[i].blocks * block_dim,
                 packed + first_block_[i] * block_dim);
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
