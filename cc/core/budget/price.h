// The price of own columns, in occurrences, that makes them fit a budget.
#ifndef BHE_CORE_BUDGET_PRICE_H_
#define BHE_CORE_BUDGET_PRICE_H_

#include <cstdint>
#include <vector>

#include "cc/core/store/row_store.h"

namespace bhe {

// The count that a row of this width is worth at a price of 1.
inline float Demand(int64_t columns) {
  const auto width = static_cast<float>(columns);
  return width * width * width;
}

// A key gains columns only at this multiple of the count that keeps them, so
// that keys near the price do not come and go and lose what they have learnt.
inline constexpr double kHysteresis = 2;

// Making room scans the keys, so it frees 1/kHeadroom of their rows' bytes.
inline constexpr int64_t kHeadroom = 32;

// Added to a count, so that a price can separate keys that are equally
// frequent.
inline constexpr float kMostJitter = 0.25f;
inline float Jitter(uint64_t hash) {
  return ((hash >> 42) + 1) * 0x1p-22f * kMostJitter;
}

// The widest size class that a count keeps at a price, or 0.
inline int ClassAt(float price, float count, const RowStore& store) {
  int size_class = store.num_size_classes() - 1;
  while (size_class > 0 && !(count / Demand(store.columns(size_class)) > price))
    --size_class;
  return size_class;
}

// A key with a row.
struct Holder {
  int64_t key;
  float count;
  int size_class;
};

// A price for `holders` at which the own rows take at most `bytes` once frozen,
// and below which they do not. `others` has the number of other keys in each
// size class.
float ClearingPrice(const Executor& executor, const RowStore& store,
                    const Parts<Holder>& holders,
                    const std::vector<int64_t>& others, int64_t bytes);

// The highest price up to `price` that does no more than so much `harm`, or
// else that narrows one key that recurs.
//
// The harm of a price is the share of their own columns that it takes from the
// keys, averaged over their repeated occurrences and `other_repeats` more.
// `holders` are this `share` of the keys, and no more than `all_repeats` exist.
float GentlePrice(const Executor& executor, const RowStore& store,
                  const Parts<Holder>& holders, double share, float price,
                  double harm, double other_repeats, double all_repeats);

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_PRICE_H_
