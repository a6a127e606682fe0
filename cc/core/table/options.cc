#include "cc/core/table/options.h"

#include "cc/core/base/errors.h"

namespace bhe {

void TableOptions::CheckShape() const {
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
}

const TableOptions& TableOptions::Check() const {
  CheckShape();
  policy->Check(*this);
  return *this;
}

}  // namespace bhe
