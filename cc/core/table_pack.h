// All that lookups can read of a table, in the arrays that a frozen one keeps.
#ifndef BHE_CORE_TABLE_PACK_H_
#define BHE_CORE_TABLE_PACK_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/table_lookup.h"

namespace bhe {

// The blocks to keep of a key: those that it stores and a lookup can read. With
// `granted`, also those that only it reads as initial values.
inline int BlocksToKeep(const TableState& state, const Cell* cell,
                        bool granted) {
  const PolicyOptions& policy = state.options.policy;
  if (policy.rule == PolicyRule::kNone) return cell->stored;
  const int width = PolicyWidth(state, cell);
  return granted && width > policy.min_blocks
             ? width
             : std::min<int>(width, cell->stored);
}

// The table must not change while this lives.
class TablePack {
 public:
  TablePack(const TableState& state, bool granted) : state_(state) {
    for (const int64_t key : state.SortedKeys(0)) {
      const Cell* const cell = state.ShardOf(key).index.Find(key);
      const int blocks = BlocksToKeep(state, cell, granted);
      if (blocks == 0) continue;
      cells_.push_back(cell);
      blocks_.push_back(static_cast<uint8_t>(blocks));
      num_blocks_ += blocks;
    }
  }

  int64_t num_keys() const { return static_cast<int64_t>(cells_.size()); }
  int64_t num_blocks() const { return num_blocks_; }

  // The keys ascend, and `packed` is [num_blocks(), block_dim].
  void Fill(int64_t* keys, uint8_t* blocks, float* packed) const {
    for (int64_t i = 0; i < num_keys(); ++i) {
      keys[i] = cells_[i]->key;
      blocks[i] = blocks_[i];
      state_.Read(keys[i], cells_[i], blocks[i], packed);
      packed += blocks[i] * state_.options.block_dim;
    }
  }

 private:
  const TableState& state_;
  std::vector<const Cell*> cells_;
  std::vector<uint8_t> blocks_;
  int64_t num_blocks_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_PACK_H_
