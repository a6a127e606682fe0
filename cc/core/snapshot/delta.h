// What has changed in a dynamic table since a step, for a copy that is at that
// step. docs/internals/formats.md describes the format.
//
// A fold changes the counters of every key, but in a way that follows from its
// thresholds. So a delta holds those, and the copy folds its idle keys itself.
#ifndef BHE_CORE_SNAPSHOT_DELTA_H_
#define BHE_CORE_SNAPSHOT_DELTA_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "cc/core/table/table.h"

namespace bhe {

// As `since`, it asks for a delta that replaces a copy at any step.
inline constexpr int64_t kAnyStep = -1;

// Where the journal does not reach back to `since`, it holds the whole table.
// Sets `step` to the step that it leads to.
std::string WriteDelta(Table& table, int64_t since, int64_t& step);

// Readers see the table before or after, never between. A delta that is refused
// changes nothing, and one that ran out of memory can be applied again. Returns
// the table's new step.
int64_t ApplyDelta(Table& table, std::string_view delta);

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_DELTA_H_
