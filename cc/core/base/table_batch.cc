#include "cc/core/base/table_batch.h"

#include <cmath>
#include <limits>
#include <string>

#include "cc/core/base/errors.h"

namespace bhe {

void CheckBatch(const TableBatch& batch, int64_t num_blocks,
                std::string_view table_name) {
  constexpr int64_t kMaxKeys = std::numeric_limits<int32_t>::max();
  if (batch.keys.count > kMaxKeys) {
    Refuse("the batch has ", batch.keys.count, " IDs, but at most ", kMaxKeys,
           " fit in one call; use smaller batches");
  }
  CheckBags(batch.bags, batch.keys.count);
  if (batch.blocknums == nullptr) return;
  const bool scalar = batch.blocknums_stride == 0;
  for (int64_t i = 0; i < (scalar ? 1 : batch.keys.count); ++i) {
    const int64_t blocks = batch.blocknums[i];
    if (blocks < 0 || blocks > num_blocks) {
      Refuse("blocknums", scalar ? "" : "[" + std::to_string(i) + "]", " = ",
             blocks, ", but \"", table_name, "\" has ", num_blocks,
             " blocks; use values from 0 to ", num_blocks);
    }
  }
}

void CheckCounts(const float* counts, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    if (!(counts[i] >= 0) || std::isinf(counts[i]))
      Refuse("counts[", i, "] = ", counts[i], "; use finite numbers from 0 up");
  }
}

}  // namespace bhe
