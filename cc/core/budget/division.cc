// The part of BudgetPolicy that divides the budget between own and shared rows.
#include <algorithm>
#include <cmath>

#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/frozen_size.h"

namespace bhe {
namespace {

// Narrow rows serve better once own rows would miss more than the first share
// of the repeated occurrences, and until they would miss less than the second.
constexpr double kMostMissed = 0.3, kFewMissed = 0.15;
// As shares of all occurrences. With fewer misses or repeats than these, as in
// a flood of keys that never recur, the heading stays as it is.
constexpr double kFewestMisses = 0.02, kFewestRepeats = 0.25;
// A review gives back 1/kMergedShare of the narrow rows.
constexpr int64_t kMergedShare = 16;
// In occurrences for each byte of the budget: the time between reviews, that
// while narrow rows grow, and that in which the census sees enough to go by.
constexpr double kReviewEvery = 1. / 8, kGrowEvery = 1. / 32, kWindow = 4;

}  // namespace

int64_t BudgetPolicy::Room(int64_t narrow_rows) const {
  return memory - SharedBytes(shared, kFewestBits) +
         MatrixBytes(shared.narrow.rows, 1, kFewestBits) -
         MatrixBytes(kNarrowCodebooks * narrow_rows, 1, kFewestBits);
}

int64_t BudgetPolicy::MostNarrowRows() const {
  return bhe::MostNarrowRows(memory, shared.wide.codebook_rows,
                             shared.wide.width);
}

bool BudgetPolicy::CensusIsComplete() const {
  return census.gauges.total >= kWindow * memory;
}

void BudgetPolicy::ResizeNarrow(int64_t rows, const RowStore& store) {
  // With these places, all rows are equally loaded once the budget has moved.
  shared.ResizeNarrow(rows, MostNarrowRows(), store.slot_layout());
}

void BudgetPolicy::GrowNarrow(int64_t rows, const RowStore& store) {
  if (rows > shared.narrow.codebook_rows) {
    rows = std::min(
        {rows, MostNarrowRows(), NarrowRowsIn(Room(0) - OwnBytes(store))});
    ResizeNarrow(std::max(rows, shared.narrow.codebook_rows), store);
  }
  narrow_rows_due = 0;
}

void BudgetPolicy::ChooseHeading(bool complete) {
  const auto& [total, bar, recent, firsts, missed] = census.gauges;
  const double repeats = std::max(recent - firsts, missed);
  if (missed > std::max(kMostMissed * repeats, kFewestMisses * recent)) {
    gauges.wants_narrow = 1;
  } else if (complete && missed < kFewMissed * repeats &&
             repeats > kFewestRepeats * recent) {
    gauges.wants_narrow = 0;
  }
}

// The heading may be one that the census could not yet overturn.
bool BudgetPolicy::NeedsMoreNarrowRows() const {
  const CensusGauges& seen = census.gauges;
  return gauges.wants_narrow &&
         shared.narrow.codebook_rows < MostNarrowRows() &&
         seen.missed > kFewMissed * std::max(seen.recent - seen.firsts, 0.);
}

void BudgetPolicy::ForetellHeading(bool complete) {
  census.SetBar(OwnWidths(shared.wide.width), Room(0));
  census.Foretell();
  ChooseHeading(complete);
}

int64_t BudgetPolicy::Review(double harm, TableState& state) {
  const int64_t rows = shared.narrow.codebook_rows;
  const double window = kWindow * memory, elapsed = gauges.since_review;
  const bool due =
      elapsed >= (NeedsMoreNarrowRows() ? kGrowEvery : kReviewEvery) * memory;
  if (!due && !IsLarge()) return rows;
  if (due) {
    gauges.since_review = 0;
    ChooseHeading(CensusIsComplete());
    census.SetBar(OwnWidths(shared.wide.width), Room(0));
    // A young table's counts change fast, so it looks back less far.
    const double horizon = std::min(2 * window, census.gauges.total / 2);
    census.Fade(horizon / (horizon + elapsed));
  }

  // A large budget moves a little at each step, and a small one at reviews.
  const double time = IsLarge() ? occurrences_ : elapsed;
  if (NeedsMoreNarrowRows()) {  // By up to a byte for each occurrence.
    const auto bytes = static_cast<int64_t>(std::min(time, harm * memory));
    return std::min(rows + bytes / kNarrowCodebooks * 2, MostNarrowRows());
  }
  if (gauges.wants_narrow) return rows;
  if (rows > 0) {
    const int64_t merged =
        rows / kMergedShare * std::min(time / (kReviewEvery * memory), 1.);
    ResizeNarrow(rows - 2 - merged / 2 * 2, state.store);
  }
  // So many bytes are spare only if the price is too high.
  const int64_t room = Room(shared.narrow.codebook_rows);
  if (due && OwnBytes(state.store) < room - room / 4) gauges.price /= 2;
  return shared.narrow.codebook_rows;
}

}  // namespace bhe
