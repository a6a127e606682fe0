// Reading a batch from a table. It changes nothing.
#ifndef BHE_CORE_TABLE_TABLE_LOOKUP_H_
#define BHE_CORE_TABLE_TABLE_LOOKUP_H_

#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/base/table_batch.h"
#include "cc/core/table/state.h"

namespace bhe {

// Fills `output`, which is [bags.count, width], and `blocks_read`, one for each
// key. `batch` must have passed CheckBatch.
void LookupInTable(const Executor& executor, const TableState& state,
                   const TableBatch& batch, float* output,
                   int64_t* blocks_read);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_TABLE_LOOKUP_H_
