// Giving many keys their first row, or one of another width, at once.
#ifndef BHE_CORE_TABLE_MOVES_H_
#define BHE_CORE_TABLE_MOVES_H_

#include <cstdint>
#include <vector>

#include "cc/core/executor.h"
#include "cc/core/table_state.h"

namespace bhe {

// keys[place] is to store so many blocks, which is not what it stores now.
struct Move {
  int64_t place;
  int blocks;
};

// The keys are distinct, and `cells` has the cell of each or null, before and
// after. If memory runs out, nothing has changed. Without `set_values`, the
// caller has to write those of the keys that moved.
void MoveKeys(const Executor& executor, const std::vector<int64_t>& keys,
              const std::vector<Move>& moves, std::vector<Cell*>& cells,
              TableState& state, bool set_values = true);

}  // namespace bhe

#endif  // BHE_CORE_TABLE_MOVES_H_
