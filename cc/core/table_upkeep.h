// What passes over the whole table: folds and eviction.
#ifndef BHE_CORE_TABLE_UPKEEP_H_
#define BHE_CORE_TABLE_UPKEEP_H_

#include <cstdint>
#include <vector>

#include "cc/core/executor.h"
#include "cc/core/table_state.h"

namespace bhe {

// Expired keys are looked for at every step whose number this divides.
inline constexpr int64_t kStepsBetweenExpiry = 100;

// Gives back the memory of an index or pools that are mostly holes. A few holes
// stay, for new keys to fill.
void Compact(Shard& shard);

// Does whatever is due after the step that has just ended.
void FinishStep(const Executor& executor, TableState& state);

// Evicts the keys that have expired, then those beyond max_keys.
void Evict(const Executor& executor, TableState& state);

// Folds once or more with the thresholds that another table found, in one pass.
// It removes no key.
void ReplayFolds(const std::vector<std::vector<double>>& thresholds,
                 TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_UPKEEP_H_
