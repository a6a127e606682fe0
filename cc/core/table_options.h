// What is fixed when a dynamic table is made.
#ifndef BHE_CORE_TABLE_OPTIONS_H_
#define BHE_CORE_TABLE_OPTIONS_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/errors.h"
#include "cc/core/frequency_policy.h"
#include "cc/core/value_type.h"

namespace bhe {

// Rows are worked on in buffers on the stack, and widths are kept in a byte.
inline constexpr int64_t kMaxTableWidth = 4096;
inline constexpr int64_t kMaxTableBlocks = 128;
inline constexpr int64_t kMaxShards = 1024;

// The rows of initial values that a table draws from.
inline constexpr int64_t kInitialRows = 256;

// The bytes that a budget may have. With the least, a few keys fit beside the
// smallest shared rows; with the most, the rows of one width fit 32 bits.
constexpr int64_t MinMemory(int64_t width) { return 256 + 16 * width; }
inline constexpr int64_t kMaxMemory = int64_t{1} << 32;

// Of a table that is spread over servers, the keys that are `index` mod
// `count`.
struct Part {
  int64_t index = 0;
  int64_t count = 1;

  bool possible() const {
    return count >= 1 && count <= kMaxShards && index >= 0 && index < count;
  }
  bool Owns(int64_t key) const {
    return count == 1 || (key % count + count) % count == index;
  }
};

struct TableOptions {
  static constexpr int64_t kNever = -1;

  int64_t block_dim = 1;
  int64_t num_blocks = 1;
  ValueType value_type = ValueType::kFloat32;
  int64_t num_shards = 1;
  PolicyOptions policy;
  int64_t steps_to_live = kNever;
  int64_t steps_to_live_l2reg = kNever;
  double l2reg_theta = 0;
  int64_t max_keys = kNever;
  Part part = {};
  int64_t memory = kNever;  // The budget, as cc/core/budget.h explains it.

  int64_t width() const { return block_dim * num_blocks; }
  bool has_budget() const { return memory != kNever; }

  // The highest `stored` of a cell, and the columns that each stands for.
  int max_stored() const {
    if (!has_budget()) return static_cast<int>(num_blocks);
    return 64 - __builtin_clzll(2 * block_dim - 1);
  }
  int64_t columns(int stored) const {
    if (!has_budget()) return stored * block_dim;
    return std::min((int64_t{1} << stored) / 2, block_dim);
  }

  // Throws on an impossible value.
  const TableOptions& Check() const {
    if (num_blocks < 1 || num_blocks > kMaxTableBlocks) {
      Refuse("embedding_block_num = ", num_blocks, " is impossible; use 1 to ",
             kMaxTableBlocks);
    }
    if (block_dim < 1 || block_dim > kMaxTableWidth / num_blocks) {
      Refuse("embedding_block_dimension = ", block_dim, " is impossible; with ",
             num_blocks, " blocks use 1 to ", kMaxTableWidth / num_blocks);
    }
    if (num_shards < 1 || num_shards > kMaxShards) {
      Refuse(num_shards, " shards are impossible; use 1 to ", kMaxShards);
    }
    if (!part.possible())
      Refuse("there is no part ", part.index, " of ", part.count);
    if (max_keys != kNever && max_keys < 1)
      Refuse("max_keys = ", max_keys, " is impossible; use 1 or more");
    policy.Check();
    if (policy.min_blocks > num_blocks) {
      Refuse("min_blocks = ", policy.min_blocks, ", but there are ", num_blocks,
             " blocks; use fewer");
    }
    if (has_budget()) CheckBudget();
    return *this;
  }

 private:
  void CheckBudget() const {
    if (memory < MinMemory(width()) || memory > kMaxMemory) {
      Refuse("memory = ", memory, " bytes is impossible; at a width of ",
             width(), " use ", MinMemory(width()), " to ", kMaxMemory);
    }
    if (num_blocks != 1 || num_shards != 1 || part.count != 1 ||
        value_type != ValueType::kFloat32 || policy.rule != PolicyRule::kNone ||
        steps_to_live != kNever || steps_to_live_l2reg != kNever ||
        max_keys != kNever) {
      Refuse(
          "a table with a budget has one float32 block and one shard, and "
          "no other policy or limit");
    }
  }
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_OPTIONS_H_
