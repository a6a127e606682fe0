#include "cc/core/store/key_index.h"

#include <algorithm>
#include <utility>

namespace bhe {
namespace {

// An index moves all at once if that takes no longer than a call of an op.
constexpr int64_t kSmallIndex = 1 << 12;

}  // namespace

CellSpan KeyIndex::Array::Span(KeyRange range) const {
  if (range.begin >= range.end) return {};
  CellSpan span{range, At(range.begin), At(range.begin), At(range.end),
                At(range.end)};
  while (span.sure_begin->mark != 0) ++span.sure_begin;
  while (span.end->mark != 0) ++span.end;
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

bool KeyIndex::Reserve(int64_t extra, const Executor& executor) {
  if (extra == 0) return false;
  const auto is_full = [&] {
    return (Load() + extra) * 4 > arrays_[kNew].capacity * 3;
  };
  if (is_full()) FindFullest();
  if (!moving() && !is_full()) return false;
  if (is_full()) {
    Array larger((Load() + extra) * 7 / 4 + kMinCapacity);
    Move(1, executor);
    StartMoving(std::move(larger), size_ < kSmallIndex ? 0 : size_ / 16);
  }
  Move(extra >= insertions_left_
           ? 1
           : KeyRange{moved_}.share() * extra / insertions_left_,
       executor);
  insertions_left_ -= extra;
  return true;
}

void KeyIndex::Shrink(double most_keys) {
  const auto is_empty = [&](int64_t keys) {
    return arrays_[kNew].capacity > 8 * std::max(keys, kMinCapacity);
  };
  // Passing an unused cell takes a fraction of the time of moving a key.
  const auto move = [&] {
    Move(most_keys / (size_ + arrays_[kOld].capacity / 8 + 1), Executor());
  };
  // An index that was growing when its keys went has to finish that first.
  if (is_empty(size_)) move();
  if (!moving() && is_empty(size_)) {
    FindFullest();
    if (is_empty(Load()))
      StartMoving(Array(std::max(2 * Load(), kMinCapacity)), size_ / 4);
  }
  if (arrays_[kNew].capacity < arrays_[kOld].capacity) move();
}

void KeyIndex::StartMoving(Array array, int64_t insertions_left) {
  arrays_[kOld] = std::exchange(arrays_[kNew], std::move(array));
  moved_ = 0;
  insertions_left_ = insertions_left;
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
                       // Picked out first, as a branch on the mark is a toss of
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
