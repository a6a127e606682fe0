#include "cc/core/budget/census.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/price.h"

namespace bhe {
namespace {

std::vector<KeySample::Member> CellsFor(int64_t memory) {
  int64_t size = KeySample::kMostCells;
  while (size > memory / 4) size /= 2;
  return std::vector<KeySample::Member>(size);
}

}  // namespace

KeySample::KeySample(std::vector<Member> cells) : cells_(std::move(cells)) {
  for (const Member& cell : cells_) sum_of_ranks_ += cell.rank;
}

float KeySample::Jittered(const Member& cell) const {
  return cell.count + kMostJitter * (&cell - cells_.data()) / cells_.size();
}

void KeySample::Scale(float factor) {
  for (Member& cell : cells_) cell.count *= factor;
}

void KeySample::Clear() {
  std::fill(cells_.begin(), cells_.end(), Member());
  sum_of_ranks_ = cells_.size() * uint64_t{Member().rank};
}

Census::Census(int64_t memory) : sample(CellsFor(memory)), next(sample) {}

void Census::Count(KeySample::Member& cell, float occurrences) {
  if (cell.count == 0) {
    gauges.firsts += std::min(occurrences, 1.f) * sample.KeysForEachCell();
  } else if (sample.Jittered(cell) + 1 <= kHysteresis * gauges.bar) {
    gauges.missed += occurrences * sample.KeysForEachCell();
  }
  cell.count += occurrences;
}

void Census::Scale(float factor) {
  sample.Scale(factor);
  next.Scale(factor);
  gauges.total *= factor;
  gauges.bar *= factor;
}

void Census::Forget() {
  std::swap(sample, next);
  next.Clear();
}

void Census::Fade(double factor) {
  gauges.recent *= factor;
  gauges.firsts *= factor;
  gauges.missed *= factor;
}

void Census::SetBar(const std::vector<int64_t>& widths, int64_t room) {
  std::vector<float> counts;
  counts.reserve(sample.cells().size());
  for (const KeySample::Member& cell : sample.cells()) {
    if (cell.count > 0) counts.push_back(sample.Jittered(cell));
  }
  std::sort(counts.begin(), counts.end());
  const auto too_low = [&](float price) {
    double bytes = 0, narrower = 0;
    for (const int64_t width : widths) {
      const auto first =
          std::lower_bound(counts.begin(), counts.end(), price * Demand(width));
      bytes += (counts.end() - first) * (BytesOfKey(width) - narrower);
      narrower = BytesOfKey(width);
    }
    return bytes * sample.KeysForEachCell() > room;
  };
  // Bisection, on the logarithm.
  float low = 0x1p-40f, high = 0x1p56f;
  for (int turn = 0; turn < 16; ++turn) {
    const float middle = std::sqrt(low * high);
    (too_low(middle) ? low : high) = middle;
  }
  gauges.bar = low;
}

// At each of its occurrences, a key is judged by the count of its others.
void Census::Foretell() {
  gauges.recent = gauges.total;
  gauges.firsts = Occurrences(0, 1);
  gauges.missed = Occurrences(1, gauges.bar + 1);
}

double Census::Occurrences(double low, double high) const {
  double sum = 0;
  for (const KeySample::Member& cell : sample.cells())
    sum += cell.count > low && cell.count <= high ? cell.count : 0;
  return sum * sample.KeysForEachCell();
}

}  // namespace bhe
