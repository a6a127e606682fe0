// Scores queries against every row of a table of learned codes, without making
// a vector. A query's product with each row of each codebook is worked out
// first, so that a byte of a code then costs one read and one sum.
#ifndef BHE_CORE_FROZEN_SCAN_H_
#define BHE_CORE_FROZEN_SCAN_H_

#include <cstdint>

#include "cc/core/base/executor.h"
#include "cc/core/frozen/codes.h"

namespace bhe {

struct Queries {
  const float* values;  // [count, width]
  int64_t count;
  // Of the table, whose rows they are scored against.
  int64_t member;
};

// The number of those rows. Throws unless the table has numbered rows of codes.
int64_t RowsToScore(const Codes& codes, int64_t member);

// Fills `scores`, which is [queries, rows].
void ScoreRows(const Executor& executor, const Codes& codes,
               const Queries& queries, float* scores);

// Fills `scores` and `rows`, which are [queries, k], with the highest of those
// scores, best first. Of equal scores the earlier row wins, and NaN comes last.
void BestRows(const Executor& executor, const Codes& codes,
              const Queries& queries, int64_t k, float* scores, int32_t* rows);

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_SCAN_H_
