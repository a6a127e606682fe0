#include "cc/core/store/key_index.h"

#include <algorithm>
#include <utility>

namespace bhe {
namespace {

// An index moves all at once if that takes no longer than a call of an op.
constexpr int64_t kSmallIndex = 1 << 12;
// How full a limit may make an index: between steps, and with a step's new
// keys.
constexpr double kFullAtRest = 0.85, kFullInStep = 0.9;
// A new array takes this share of the limit, which may be falling.
constexpr double kOfLimit = 0.97;
// An index does not move for a smaller change of its capacity.
constexpr double kLeastChange = 1.03;

}  // namespace

CellSpan KeyIndex::Array::Span(KeyRange range) const {
  if (range.begin >= range.end) return {};
  CellSpan span{range, At(range.begin), At(range.begin), At(range.end),
                At(range.end)};
  while (span.sure_begin->used()) ++span.sure_begin;
  while (span.end->used()) ++span.end;
  return span;
}

std::array<CellSpan, 2> KeyIndex::Spans(KeyRange range) const {
  return {arrays_[kNew].Span({range.begin, std::min(range.end, moved_)}),
          arrays_[kOld].Span({std::max(range.begin, moved_), range.end})};
}

int64_t KeyIndex::bytes() const {
  const double moved = KeyRange{0, moved_}.share();
  return sizeof(Cell) * (arrays_[kNew].capacity * moved +
                         arrays_[kOld].capacity * (1 - moved));
}

// Chance alone makes the fullest part a little fuller than the mean.
int64_t KeyIndex::Load() const {
  return std::max(size_, fullest_ * (kRegions - 1) - kSmallIndex);
}

int64_t KeyIndex::Spare(const Array& array) const {
  return array.capacity * kFullInStep * kLeastChange - Load();
}

int64_t KeyIndex::Limited(int64_t wanted) const {
  const double least =
      std::max(Load() / kFullAtRest, (Load() + burst_) / kFullInStep);
  return std::min<double>(wanted, std::max(least, most_cells_ * kOfLimit)) +
         kMinCapacity;
}

bool KeyIndex::Reserve(int64_t extra, const Executor& executor) {
  if (extra == 0) return false;
  burst_ = std::max(extra, burst_);
  const auto larger = [&] { return Limited((Load() + extra) * 7 / 4); };
  const auto is_full = [&] {
    const int64_t capacity = arrays_[kNew].capacity;
    return (Load() + extra) * 4 > capacity * 3 &&
           larger() > capacity * kLeastChange;
  };
  if (is_full()) FindFullest();
  if (!moving() && !is_full()) return false;
  // A move is cut short only if the index cannot wait for its end.
  if (is_full() && (!moving() || extra >= std::min(insertions_left_,
                                                   Spare(arrays_[kNew])))) {
    Array array(larger());
    Move(1, executor);
    StartMoving(std::move(array), size_ < kSmallIndex ? 0 : size_ / 16);
  }
  Move(extra >= insertions_left_
           ? 1
           : KeyRange{moved_}.share() * extra / insertions_left_,
       executor);
  insertions_left_ -= extra;
  return true;
}

void KeyIndex::Shrink(double most_keys, const Executor& executor) {
  burst_ = most_keys == INFINITY ? 0 : burst_ - burst_ / 16;
  const auto smaller = [&] { return Limited(2 * Load()); };
  const auto is_large = [&](int64_t keys) {
    const int64_t capacity = arrays_[kNew].capacity;
    return capacity > 8 * std::max(keys, kMinCapacity) ||
           (capacity > most_cells_ && capacity > smaller() * kLeastChange);
  };
  // Passing an unused cell takes a fraction of the time of moving a key.
  const auto move = [&] {
    Move(most_keys / (size_ + arrays_[kOld].capacity / 8 + 1), executor);
  };
  FindFullest();
  // Growth goes on with no new keys if its keys have gone, or if a limit has
  // let the old array become very full.
  const int64_t old = arrays_[kOld].capacity;
  if (arrays_[kNew].capacity > old &&
      (is_large(size_) || size_ > old * kFullAtRest))
    move();
  if (!moving() && is_large(Load())) StartMoving(Array(smaller()), size_ / 4);
  if (arrays_[kNew].capacity < arrays_[kOld].capacity) move();
}

void KeyIndex::StartMoving(Array array, int64_t insertions_left) {
  arrays_[kOld] = std::exchange(arrays_[kNew], std::move(array));
  moved_ = 0;
  insertions_left_ =
      std::min({insertions_left, Spare(arrays_[kNew]), Spare(arrays_[kOld])});
}

// The old cells stay, since searches for later keys may have to pass them.
void KeyIndex::Move(double share, const Executor& executor) {
  if (!moving()) return;
  const KeyRange range = KeyRange::From(moved_, share);
  const Array& to = arrays_[kNew];
  Array& from = arrays_[kOld];
  const CellSpan span = from.Span(range);
  Populate(executor, to.At(range.begin), to.At(range.end));
  executor.ForRanges(span.size(), 4 * kCostPerRow,
                     [&](int64_t begin, int64_t end) {
                       // Picked out first, as a branch on the tag is a toss of
                       // a coin.
                       constexpr int64_t kRun = 256;
                       for (const Cell* run[kRun]; begin < end;) {
                         const Cell** last = run;
                         for (const int64_t stop = std::min(begin + kRun, end);
                              begin < stop; ++begin) {
                           *last = span.begin + begin;
                           last += span.Holds(*last);
                         }
                         std::for_each(run, last, [&](const Cell* cell) {
                           Place(*cell, to.Home(Fmix64(cell->key)));
                         });
                       }
                     });
  moved_ = range.end;
  if (moving()) {
    from.cells.Discard(span.begin, from.At(moved_));
  } else {
    from = Array();
  }
}

}  // namespace bhe
