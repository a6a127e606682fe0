// Writes into the shared rows what keys without a row of their own should read.
//
// A shared row has many readers, so it gets the change with the least squared
// error over all of them, each weighed by its count. `background` is the sum of
// the counts of the other keys that read shared rows, and should stay as they
// are. A key's weight is above 0.
#ifndef BHE_CORE_BUDGET_LESSONS_H_
#define BHE_CORE_BUDGET_LESSONS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "cc/core/budget/shared_rows.h"

namespace bhe {

// What a key should read in column 0.
struct NarrowLesson {
  int64_t key;
  float weight;
  float value;
};
// The order of the lessons changes nothing. Does nothing without narrow rows.
void TeachNarrowRows(const Executor& executor,
                     std::vector<NarrowLesson> lessons, double background,
                     SharedRows& shared);

// A key should read a vector from column `begin` on.
struct WideLesson {
  int64_t key;
  float weight;
  int64_t begin;
};
// `lesson(i, vector)` gives each of `count` lessons, and writes its vector.
void TeachWideRows(int64_t count,
                   const std::function<WideLesson(int64_t, float*)>& lesson,
                   double background, SharedRows& shared);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_LESSONS_H_
