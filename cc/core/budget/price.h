// The price of own columns, in occurrences, that makes them fit a budget.
#ifndef BHE_CORE_BUDGET_PRICE_H_
#define BHE_CORE_BUDGET_PRICE_H_

#include <cstdint>

#include "cc/core/store/row_store.h"

namespace bhe {

// The count that a row of this width is worth at a price of 1.
inline float Demand(int64_t columns) {
  const auto width = static_cast<float>(columns);
  return width * width * width;
}

// A price at which the own rows take at most `bytes` once frozen, and below
// which they do not.
float ClearingPrice(const RowStore& store, int64_t bytes);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_PRICE_H_
