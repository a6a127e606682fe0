// Fits given vectors into a budget with the least squared error, for a smaller
// budget or a warm start.
//
// Training gives most keys one column, and the model learns to read that one. A
// model that was trained with more room reads all columns alike, so here a key
// keeps the columns that save the most error for their bytes. That is mostly a
// whole row or none, and the shared rows learn the mean of what is dropped.
#ifndef BHE_CORE_BUDGET_APPROXIMATION_H_
#define BHE_CORE_BUDGET_APPROXIMATION_H_

#include <cstdint>
#include <vector>

#include "cc/core/budget/loss.h"
#include "cc/core/budget/shared_rows.h"
#include "cc/core/store/row_store.h"

namespace bhe {

// A key that competes for the budget.
struct Candidate {
  int64_t key;
  float count;
  int size_class;       // The most that it can keep.
  const float* values;  // Of that class. Its other columns are shared.
};

// What a table should go on reading.
struct Original {
  const RowStore& store;  // Gives the size classes and the slots.
  const SharedRows& shared;
  // Sums follow their order, so it must not follow the layout of the store.
  std::vector<Candidate> candidates;
  // The sum of the counts of all other keys, which read only shared rows.
  double background;
  // Training is to follow. It will narrow most keys to their first columns, so
  // the error in the n-th column weighs only 1 / n^2.
  bool trains_on;
};

struct Approximation {
  SharedRows shared;
  std::vector<uint8_t> size_classes;  // For each candidate.
  Loss loss;
};

// The best that was found in `memory` frozen bytes, with `wide_rows` in each
// wide codebook. It tries other numbers of narrow rows only if it may
// `redivide` the budget. It changes nothing.
Approximation Approximate(const Executor& executor, const Original& original,
                          int64_t memory, int64_t wide_rows, bool redivide);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_APPROXIMATION_H_
