#include "cc/core/budget/approximation.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "cc/core/base/bit_cast.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/lessons.h"
#include "cc/core/budget/price.h"

namespace bhe {
namespace {

// So many made-up keys stand for those of the background, which are unknown.
// With these, none of them passes the cap.
constexpr int kProbes = Loss::kCap;
// With less severity, no other division of the budget is tried.
constexpr double kNegligible = 1. / 8;
// Differences below this share of the mean square count as none.
constexpr double kResolution = 1e-6;

double Square(double value) { return value * value; }

// One way of weighing keys, and the spread of the original's vectors under it.
struct Weighing {
  double WeightOf(double count) const { return std::min(count, most_count); }

  double most_count = INFINITY;
  double variance = 0;  // Summed over keys and columns.
};

class Approximator {
 public:
  Approximator(const Executor& executor, const Original& original);

  Approximation With(int64_t memory, int64_t wide_rows, int64_t narrow_rows);

 private:
  void ReadOriginal(const Candidate& each, float* to) const;
  // Calls `visit(key, count, columns)` for each candidate and probe that does
  // not keep a whole row under `size_classes`, with its vector in `vector_`.
  template <typename Visit>
  void ForEachSharing(const std::vector<uint8_t>& size_classes,
                      const Visit& visit);
  std::vector<std::vector<float>> PriceLimits(const SharedRows& shared);
  std::vector<uint8_t> ChooseClasses(const SharedRows& shared, int64_t room);
  void Teach(Approximation& result) const;
  // Sets the variance, and returns the mean square of a value.
  double Spread(Weighing& weighing);
  Loss LossOf(const Approximation& result);

  const Executor& executor_;
  const Original& original_;
  const RowStore& store_;
  const int64_t width_;
  std::vector<double> weights_;  // Of each column's squared error.
  std::vector<float> vector_, read_;
  Weighing plain_, capped_;
  double least_miss_ = 0;  // The least that a shared value is taken to err.
};

Approximator::Approximator(const Executor& executor, const Original& original)
    : executor_(executor),
      original_(original),
      store_(original.store),
      width_(original.shared.wide.width),
      weights_(width_, 1),
      vector_(width_),
      read_(width_) {
  for (int64_t c = 0; original.trains_on && c < width_; ++c)
    weights_[c] /= Square(c + 1);
  least_miss_ = std::max(kResolution * Spread(plain_), 1e-20);
  double total = original.background;
  for (const Candidate& each : original.candidates) total += each.count;
  capped_.most_count = total / Loss::kCap;
  Spread(capped_);
}

double Approximator::Spread(Weighing& weighing) {
  std::vector<double> sums(width_);
  double total = DBL_MIN, squares = 0;
  ForEachSharing(std::vector<uint8_t>(original_.candidates.size()),
                 [&](int64_t, double count, int64_t) {
                   const double weight = weighing.WeightOf(count);
                   total += weight;
                   for (int64_t c = 0; c < width_; ++c) {
                     sums[c] += weight * vector_[c];
                     squares += weight * weights_[c] * Square(vector_[c]);
                   }
                 });
  weighing.variance = squares * (1 + kResolution) + DBL_MIN;
  for (int64_t c = 0; c < width_; ++c)
    weighing.variance -= weights_[c] * Square(sums[c]) / total;
  return squares / total / width_;
}

void Approximator::ReadOriginal(const Candidate& each, float* to) const {
  const int64_t columns = store_.columns(each.size_class);
  std::copy_n(each.values, columns, to);
  if (columns < width_) original_.shared.Read(each.key, columns, width_, to);
}

template <typename Visit>
void Approximator::ForEachSharing(const std::vector<uint8_t>& size_classes,
                                  const Visit& visit) {
  for (size_t k = 0; k < size_classes.size(); ++k) {
    const Candidate& each = original_.candidates[k];
    const int64_t columns = store_.columns(size_classes[k]);
    if (columns == width_) continue;
    ReadOriginal(each, vector_.data());
    visit(each.key, each.count, columns);
  }
  for (int probe = 1; probe <= kProbes; ++probe) {
    const auto key = static_cast<int64_t>(Fmix64(probe));
    original_.shared.Read(key, 0, width_, vector_.data());
    visit(key, original_.background / kProbes, 0);
  }
}

// For each size class, and in order for each candidate that has at least that
// class: the price of a byte, in squared error, at which it gives the class up.
std::vector<std::vector<float>> Approximator::PriceLimits(
    const SharedRows& shared) {
  const int num_classes = store_.num_size_classes();
  std::vector<std::vector<float>> limits(num_classes);
  std::vector<double> bytes(num_classes), saved(num_classes);
  for (int c = 1; c < num_classes; ++c)
    bytes[c] = BytesOfKey(store_.columns(c));
  for (const auto& [key, count, top, values] : original_.candidates) {
    shared.Read(key, 0, store_.columns(top), read_.data());
    for (int c = 1; c <= top; ++c) {
      saved[c] = saved[c - 1];
      for (int64_t i = store_.columns(c - 1); i < store_.columns(c); ++i)
        saved[c] +=
            count * weights_[i] * (Square(values[i] - read_[i]) + least_miss_);
    }
    // The slopes of the concave hull. No limit may be above an earlier one,
    // even by rounding.
    float limit = FLT_MAX;
    for (int from = 0; from < top;) {
      int best = from;
      double slope = 0;
      for (int to = from + 1; to <= top; ++to) {
        const double rise =
            (saved[to] - saved[from]) / (bytes[to] - bytes[from]);
        if (rise < slope) continue;
        slope = rise;
        best = to;
      }
      if (slope < limit) limit = slope;
      while (from < best) limits[++from].push_back(limit);
    }
  }
  return limits;
}

// `shared` is what the dropped columns are expected to read.
std::vector<uint8_t> Approximator::ChooseClasses(const SharedRows& shared,
                                                 int64_t room) {
  const std::vector<std::vector<float>> limits = PriceLimits(shared);
  std::vector<int64_t> keys(limits.size());
  const auto fits = [&](float price) {
    int64_t wider = 0;
    for (size_t c = limits.size() - 1; c > 0; --c) {
      const int64_t count =
          std::count_if(limits[c].begin(), limits[c].end(),
                        [=](float limit) { return limit >= price; });
      keys[c] = count - std::exchange(wider, count);
    }
    return OwnBytes(store_, keys, kFewestBits) <= room;
  };
  // Bisection on the bits, since floats from 0 up are in the order of theirs.
  uint32_t low = 0, high = fits(0) ? 0 : BitCast<uint32_t>(INFINITY);
  if (original_.trains_on) room -= room / kHeadroom;
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    (fits(BitCast<float>(middle)) ? high : low) = middle;
  }
  std::vector<uint8_t> size_classes(original_.candidates.size());
  std::vector<int64_t> next(limits.size());
  for (size_t k = 0; k < size_classes.size(); ++k) {
    for (int c = 1; c <= original_.candidates[k].size_class; ++c)
      size_classes[k] += limits[c][next[c]++] >= BitCast<float>(high);
  }
  return size_classes;
}

void Approximator::Teach(Approximation& result) const {
  const std::vector<Candidate>& candidates = original_.candidates;
  std::vector<NarrowLesson> narrow;
  for (size_t k = 0; result.shared.narrow.rows > 0 && k < candidates.size();
       ++k) {
    const Candidate& each = candidates[k];
    if (result.size_classes[k] == 0 && each.count > 0)
      narrow.push_back({each.key, each.count, each.values[0]});
  }
  const auto lesson = [&](int64_t k, float* vector) {
    const int64_t begin = store_.columns(result.size_classes[k]);
    if (begin < width_) ReadOriginal(candidates[k], vector);
    return WideLesson{candidates[k].key, candidates[k].count, begin};
  };
  TeachWideRows(candidates.size(), lesson, original_.background, result.shared);
  TeachNarrowRows(executor_, std::move(narrow), original_.background,
                  result.shared);
}

Loss Approximator::LossOf(const Approximation& result) {
  double plain = 0, capped = 0;
  ForEachSharing(result.size_classes,
                 [&](int64_t key, double count, int64_t columns) {
                   result.shared.Read(key, columns, width_, read_.data());
                   double sum = 0;
                   for (int64_t c = columns; c < width_; ++c)
                     sum += weights_[c] * Square(vector_[c] - read_[c]);
                   plain += count * sum;
                   capped += capped_.WeightOf(count) * sum;
                 });
  return {plain / plain_.variance, capped / capped_.variance};
}

// The choice of columns and the shared rows depend on each other, so the first
// of two rounds only finds what the dropped columns will read.
Approximation Approximator::With(int64_t memory, int64_t wide_rows,
                                 int64_t narrow_rows) {
  const SlotLayout& layout = store_.slot_layout();
  const auto untaught = [&] {
    SharedRows shared = original_.shared.CopyWith(wide_rows, layout);
    shared.ResizeNarrow(narrow_rows, MostNarrowRows(memory, wide_rows, width_),
                        layout);
    return shared;
  };
  Approximation result{untaught(), {}, {}};
  const int64_t room = memory - SharedBytes(result.shared, kFewestBits);
  for (const bool again : {false, true}) {
    result.size_classes = ChooseClasses(result.shared, room);
    if (again) result.shared = untaught();
    Teach(result);
  }
  result.loss = LossOf(result);
  return result;
}

}  // namespace

Approximation Approximate(const Executor& executor, const Original& original,
                          int64_t memory, int64_t wide_rows, bool redivide) {
  const int64_t most =
      MostNarrowRows(memory, wide_rows, original.shared.wide.width);
  const int64_t present = std::min(original.shared.narrow.codebook_rows, most);
  Approximator approximator(executor, original);
  Approximation best = approximator.With(memory, wide_rows, present);
  std::vector<int64_t> others = {0, present / 4 * 2, most};
  others.erase(std::unique(others.begin(), others.end()), others.end());
  for (const int64_t rows : others) {
    if (!redivide || rows == present || best.loss.Severity() < kNegligible)
      continue;
    Approximation other = approximator.With(memory, wide_rows, rows);
    if (other.loss.Severity() < best.loss.Severity()) best = std::move(other);
  }
  return best;
}

}  // namespace bhe
