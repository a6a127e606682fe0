// Reading out a table with a BlockPolicy, for its user or to freeze it.
#ifndef BHE_CORE_BLOCKS_EXPORT_H_
#define BHE_CORE_BLOCKS_EXPORT_H_

#include <cstdint>
#include <vector>

#include "cc/core/table/state.h"

namespace bhe {

// Each key's width and frequency.
void DescribeKeys(const TableState& state, const int64_t* keys, int64_t count,
                  int32_t* blocks, float* frequencies);

// Each key's stored blocks, and its values in [keys, width], padded with zeros.
// The keys must be present.
void ExportRows(const TableState& state, const std::vector<int64_t>& keys,
                int32_t* blocks, float* values);

// All that lookups can read, in the arrays that a frozen table keeps. The table
// must not change while this lives.
class TablePack {
 public:
  // BlockPolicy::BlocksToFreeze explains `earned`.
  TablePack(const TableState& state, bool earned);

  int64_t num_keys() const { return static_cast<int64_t>(rows_.size()); }
  int64_t num_blocks() const { return num_blocks_; }

  // The keys ascend, and `packed` is [num_blocks(), block_dim].
  void Fill(int64_t* keys, uint8_t* blocks, float* packed) const;

 private:
  const TableState& state_;
  std::vector<Row> rows_;
  std::vector<uint8_t> blocks_;
  int64_t num_blocks_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_EXPORT_H_
