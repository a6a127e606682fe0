#include "cc/core/budget/lessons.h"

#include <algorithm>
#include <memory>

#include "cc/core/base/dealer.h"
#include "cc/core/base/distinct_keys.h"

namespace bhe {
namespace {

// Each sweep fits one codebook after another to the errors that are left.
constexpr int kSweeps = 6;

// The rows of one narrow codebook that the lessons read.
struct Codebook {
  Codebook() = default;
  Codebook(const std::vector<NarrowLesson>& lessons, const SharedRows& shared,
           int number) {
    // To NumberKeys, a row is a key and a weight is a count.
    std::vector<KeyTerm> terms;
    terms.reserve(lessons.size());
    for (const NarrowLesson& each : lessons) {
      terms.push_back({shared.NarrowRow(shared.HashOf(each.key), number),
                       each.weight, 0, 0});
    }
    const std::unique_ptr<int32_t[]> cells(new int32_t[2 * terms.size()]);
    rows.resize(terms.size());
    rows.resize(
        NumberKeys(terms.data(), terms.size(), cells.get(), rows.data()));
    places.reserve(terms.size());
    for (const KeyTerm& term : terms) places.push_back(term.place);
    changes.resize(rows.size());
  }

  std::vector<Distinct> rows;   // With the sum of their lessons' weights.
  std::vector<float> changes;   // For each of `rows`.
  std::vector<int32_t> places;  // Of each lesson in `rows`.
};

}  // namespace

void TeachNarrowRows(const Executor& executor,
                     std::vector<NarrowLesson> lessons, double background,
                     SharedRows& shared) {
  if (shared.narrow.rows == 0 || lessons.empty()) return;
  const int threads = executor.ThreadsFor(4. * lessons.size() * kCostPerFind);
  // Sums must not depend on the order in which a scan met the keys. Each group
  // is sorted, and from here on a lesson's value is the error that is left.
  Dealer<NarrowLesson> dealer(lessons.size(), threads);
  dealer.Deal(executor, lessons.size(),
              [&](int64_t i, int64_t end, const auto& visit) {
                for (; i < end; ++i) visit(lessons[i]);
              });
  executor.Run(dealer.groups(), threads, [&](int64_t group) {
    NarrowLesson* const first = &*lessons.begin() + dealer.first(group);
    NarrowLesson* const end =
        std::copy_n(dealer.terms(group), dealer.size(group), first);
    std::sort(first, end,
              [](const auto& a, const auto& b) { return a.key < b.key; });
    for (NarrowLesson* lesson = first; lesson != end; ++lesson) {
      if (end - lesson > 8) shared.Prefetch(lesson[8].key);
      float read;
      shared.Read(lesson->key, 0, 1, &read);
      lesson->value -= read;
    }
  });
  Codebook codebooks[kNarrowCodebooks];
  executor.RunAllocating(kNarrowCodebooks, threads, [&](int64_t c) {
    codebooks[c] = Codebook(lessons, shared, c);
  });
  const float others = background / shared.narrow.codebook_rows;
  std::vector<float> steps(lessons.size());
  for (int turn = 0; turn < kSweeps * kNarrowCodebooks; ++turn) {
    auto& [rows, changes, places] = codebooks[turn % kNarrowCodebooks];
    // In the first sweep each codebook takes an equal part.
    const float part = 1.f / std::max(kNarrowCodebooks - turn, 1);
    for (size_t r = 0; r < rows.size(); ++r) steps[r] = -others * changes[r];
    for (size_t i = 0; i < lessons.size(); ++i)
      steps[places[i]] += lessons[i].weight * lessons[i].value;
    for (size_t r = 0; r < rows.size(); ++r)
      changes[r] += steps[r] *= part / (rows[r].count + others);
    for (size_t i = 0; i < lessons.size(); ++i)
      lessons[i].value -= steps[places[i]];
  }
  executor.Run(kNarrowCodebooks, threads, [&](int64_t c) {
    const auto& [rows, changes, places] = codebooks[c];
    for (size_t r = 0; r < rows.size(); ++r)
      *shared.narrow.row(rows[r].key) += changes[r];
  });
}

void TeachWideRows(int64_t count,
                   const std::function<WideLesson(int64_t, float*)>& lesson,
                   double background, SharedRows& shared) {
  const int64_t width = shared.wide.width, size = shared.wide.rows * width;
  std::vector<double> errors(size), weights(size);
  std::vector<float> vector(width), read(width);
  // The codebooks are few and small, so one sweep does.
  for (int codebook = 0; codebook < kWideCodebooks; ++codebook) {
    for (int64_t k = 0; k < count; ++k) {
      const auto [key, weight, begin] = lesson(k, vector.data());
      shared.Read(key, begin, width, read.data());
      const int64_t at = shared.WideRow(shared.HashOf(key), codebook) * width;
      for (int64_t c = begin; c < width; ++c) {
        errors[at + c] += weight * (double{vector[c]} - read[c]);
        weights[at + c] += weight;
      }
    }
    const int64_t values = size / kWideCodebooks;
    const double others = background / shared.wide.codebook_rows;
    for (int64_t i = codebook * values; i < (codebook + 1) * values; ++i) {
      if (weights[i] > 0)
        shared.wide.values.data()[i] += errors[i] / (weights[i] + others);
    }
  }
}

}  // namespace bhe
