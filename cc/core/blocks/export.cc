#include "cc/core/blocks/export.h"

#include <algorithm>

#include "cc/core/blocks/block_policy.h"

namespace bhe {

void DescribeKeys(const TableState& state, const int64_t* keys, int64_t count,
                  int32_t* blocks, float* frequencies) {
  const BlockPolicy& policy = *state.policy_as<BlockPolicy>();
  state.store.FindEach(keys, 0, count, [&](int64_t i, Row row) {
    blocks[i] = policy.Blocks(row);
    frequencies[i] = row ? policy.Frequency(row.counters()) : 0;
  });
}

void ExportRows(const TableState& state, const std::vector<int64_t>& keys,
                int32_t* blocks, float* values) {
  const int64_t width = state.options.width();
  std::fill_n(values, keys.size() * width, 0.f);
  state.store.FindEach(keys, [&](int64_t i, Row row) {
    blocks[i] = row.size_class();
    state.Read(keys[i], row, row.columns(), values + i * width);
  });
}

TablePack::TablePack(const TableState& state, bool earned) : state_(state) {
  const BlockPolicy& policy = *state.policy_as<BlockPolicy>();
  state.store.FindEach(state.store.SortedKeys(), [&](int64_t, Row row) {
    const int blocks = policy.BlocksToFreeze(row, earned);
    if (blocks == 0) return;
    rows_.push_back(row);
    blocks_.push_back(static_cast<uint8_t>(blocks));
    num_blocks_ += blocks;
  });
}

void TablePack::Fill(int64_t* keys, uint8_t* blocks, float* packed) const {
  for (int64_t i = 0; i < num_keys(); ++i) {
    keys[i] = rows_[i].key();
    blocks[i] = blocks_[i];
    const int64_t columns = blocks[i] * state_.options.block_dim;
    state_.Read(keys[i], rows_[i], columns, packed);
    packed += columns;
  }
}

}  // namespace bhe
