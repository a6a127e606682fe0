// A batch of keys for a table, as the lookup and its gradient take it.
#ifndef BHE_CORE_BASE_TABLE_BATCH_H_
#define BHE_CORE_BASE_TABLE_BATCH_H_

#include <cstdint>
#include <string_view>

#include "cc/core/base/keys.h"
#include "cc/core/base/pooling.h"

namespace bhe {

// Views of one batch's arrays, which the caller owns.
struct TableBatch {
  int blocks_at(int64_t i) const {
    return static_cast<int>(blocknums[i * blocknums_stride]);
  }

  Keys keys;
  Combiner combiner = Combiner::kNone;
  Bags bags;                       // Without a combiner, one for each key.
  const float* weights = nullptr;  // One for each key; needs a combiner.
  // How many blocks each key reads: blocknums[i * blocknums_stride], or if null
  // the policy's choice.
  const int64_t* blocknums = nullptr;
  int64_t blocknums_stride = 1;
};

// Throws unless a table of `num_blocks` blocks can read the batch.
void CheckBatch(const TableBatch& batch, int64_t num_blocks,
                std::string_view table_name);

// Throws unless each could be how often a key has occurred.
void CheckCounts(const float* counts, int64_t size);

}  // namespace bhe

#endif  // BHE_CORE_BASE_TABLE_BATCH_H_
