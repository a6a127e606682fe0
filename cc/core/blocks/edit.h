// Setting and removing keys by hand, in a table with a BlockPolicy.
#ifndef BHE_CORE_BLOCKS_EDIT_H_
#define BHE_CORE_BLOCKS_EDIT_H_

#include <cstdint>

#include "cc/core/base/table_batch.h"
#include "cc/core/table/state.h"

namespace bhe {

// Makes each key store exactly its `blocknums` blocks of `values`, which is
// [keys, width]. Blocks that stay keep their slots. `batch` must have passed
// CheckBatch; `frequencies` may be null. The last of a repeated key wins.
void Upsert(const Executor& executor, const TableBatch& batch,
            const float* values, const float* frequencies, TableState& state);

// Forgets each key, with its slots and counters.
void Remove(const int64_t* keys, int64_t count, TableState& state);

// Evicts the keys that have expired, then those beyond max_keys.
void Evict(const Executor& executor, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_BLOCKS_EDIT_H_
