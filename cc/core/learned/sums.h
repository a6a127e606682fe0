// Codes that pick one row from each of a list of codebooks, so that the sum of
// the rows is near a point.
//
// A row has `span` coordinates, which its codebook's basis turns into the
// points' columns. Distances are measured by the metric of a point's group. The
// search goes through the codebooks in order, and keeps the `beam` best sums.
#ifndef BHE_CORE_LEARNED_SUMS_H_
#define BHE_CORE_LEARNED_SUMS_H_

#include <cstdint>
#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/learned/row_costs.h"

namespace bhe {

inline constexpr int kMaxBeam = 64;

struct Codebook {
  int64_t rows, span;
  const float* values;  // [rows, span]
  const float* basis;   // [span, width]
};

// Sets `codes`, which is [count, codebooks], and each point's squared distance.
// `metrics` is [num_groups, width, width]. Points of one group should be
// adjacent, since each change of group costs as much as many points.
void EncodeSums(const Executor& executor, const Points& points,
                const float* metrics, int64_t num_groups,
                const std::vector<Codebook>& codebooks, int beam,
                uint8_t* codes, float* losses);

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_SUMS_H_
