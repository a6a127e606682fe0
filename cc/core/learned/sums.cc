#include "cc/core/learned/sums.h"

#include <algorithm>
#include <limits>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int64_t Padded(int64_t columns) { return (columns + 15) / 16 * 16; }

// Its rows are padded to whole registers.
struct Matrix {
  Matrix(int64_t rows, int64_t columns, float fill = 0)
      : rows(rows), stride(Padded(columns)), values(rows * stride, fill) {}

  BHE_INLINE float* operator[](int64_t row) { return &values[row * stride]; }
  BHE_INLINE const float* operator[](int64_t row) const {
    return &values[row * stride];
  }

  int64_t rows, stride;
  std::vector<float> values;
};

template <int kBytes, int kRegisters>
BHE_INLINE inline void MultiplyPart(const float* start, const float* x,
                                    const Matrix& matrix, int64_t column,
                                    float* to) {
  using L = Lanes<kBytes>;
  typename L::Floats sums[kRegisters] = {};
  for (int k = 0; start != nullptr && k < kRegisters; ++k)
    sums[k] = L::Load(start + column + k * L::kCount);
  const float* line = matrix.values.data() + column;
  for (int64_t i = 0; i < matrix.rows; ++i, line += matrix.stride) {
    for (int k = 0; k < kRegisters; ++k)
      sums[k] += L::Load(line + k * L::kCount) * x[i];
  }
  for (int k = 0; k < kRegisters; ++k)
    L::Store(sums[k], to + column + k * L::kCount);
}

// to = start + x @ matrix, where a null `start` is zeros.
template <int kBytes>
BHE_INLINE inline void Multiply(const float* start, const float* x,
                                const Matrix& matrix, float* to) {
  constexpr int kLanes = Lanes<kBytes>::kCount;
  int64_t column = 0;
  for (; column + 64 <= matrix.stride; column += 4 * kLanes)
    MultiplyPart<kBytes, 4>(start, x, matrix, column, to);
  for (; column < matrix.stride; column += 16)
    MultiplyPart<kBytes, 16 / kLanes>(start, x, matrix, column, to);
}

// With `pull` = metric @ error, a row changes the loss by
//
//   norms[row] + (pull @ inward) @ doubled[:, row]
//
// and the pull by values[row] @ pushes.
struct Step {
  Step(const Codebook& codebook, int64_t width)
      : codebook(codebook),
        inward(width, codebook.span),
        doubled(codebook.span, codebook.rows),
        pushes(codebook.span, width),
        norms(1, codebook.rows, kInfinity) {
    for (int64_t s = 0; s < codebook.span; ++s) {
      for (int64_t c = 0; c < width; ++c)
        inward[c][s] = codebook.basis[s * width + c];
      for (int64_t row = 0; row < codebook.rows; ++row)
        doubled[s][row] = 2 * codebook.values[row * codebook.span + s];
    }
  }

  template <int kBytes>
  BHE_INLINE void SetMetric(const Matrix& metric) {
    const int64_t span = codebook.span;
    Matrix gram(1, span), pulled(1, codebook.rows);
    std::fill_n(norms[0], codebook.rows, 0.f);
    for (int64_t s = 0; s < span; ++s) {
      Multiply<kBytes>(nullptr, codebook.basis + s * metric.rows, metric,
                       pushes[s]);
      Multiply<kBytes>(nullptr, pushes[s], inward, gram[0]);
      Multiply<kBytes>(nullptr, gram[0], doubled, pulled[0]);
      for (int64_t row = 0; row < codebook.rows; ++row)
        norms[0][row] += pulled[0][row] * doubled[s][row] / 4;
    }
  }

  Codebook codebook;
  Matrix inward, doubled, pushes, norms;
};

struct Path {
  float loss;
  int16_t parent, row;
};

class Search {
 public:
  Search(const std::vector<Codebook>& codebooks, int64_t width, int beam)
      : beam_(beam),
        metric_(width, width),
        pulls_(2 * beam, width),
        scratch_(2, kMaxCodebookRows),
        paths_(codebooks.size() * beam) {
    for (const Codebook& each : codebooks) steps_.emplace_back(each, width);
  }

  template <int kBytes>
  BHE_INLINE void SetMetric(const float* metric) {
    const int64_t width = metric_.rows;
    for (int64_t row = 0; row < width; ++row)
      std::copy_n(metric + row * width, width, metric_[row]);
    for (Step& step : steps_) step.SetMetric<kBytes>(metric_);
  }

  template <int kBytes>
  BHE_INLINE float Encode(const float* point, uint8_t* codes) {
    const int64_t width = metric_.rows, depth = steps_.size();
    Multiply<kBytes>(nullptr, point, metric_, pulls_[0]);
    Path start{0, 0, 0};
    for (int64_t c = 0; c < width; ++c) {
      start.loss += pulls_[0][c] * point[c];
      pulls_[0][c] = -pulls_[0][c];
    }
    const Path* before = &start;
    int alive = 1;
    for (int64_t d = 0; d < depth; ++d) {
      const Step& step = steps_[d];
      const int from = d % 2 * beam_, to = beam_ - from;
      Path* const paths = &paths_[d * beam_];
      // If a value is NaN, these stay and give row 0.
      std::fill_n(paths, beam_, Path{kInfinity, 0, 0});
      for (int parent = 0; parent < alive; ++parent) {
        Multiply<kBytes>(nullptr, pulls_[from + parent], step.inward,
                         scratch_[0]);
        Multiply<kBytes>(step.norms[0], scratch_[0], step.doubled, scratch_[1]);
        Offer<kBytes>(scratch_[1], step.norms.stride, before[parent].loss,
                      parent, paths);
      }
      alive = std::min<int64_t>(beam_, alive * step.codebook.rows);
      for (int p = 0; d + 1 < depth && p < alive; ++p) {
        const Codebook& codebook = step.codebook;
        Multiply<kBytes>(pulls_[from + paths[p].parent],
                         codebook.values + paths[p].row * codebook.span,
                         step.pushes, pulls_[to + p]);
      }
      before = paths;
    }
    for (int64_t d = depth - 1, best = 0; d >= 0; --d) {
      codes[d] = paths_[d * beam_ + best].row;
      best = paths_[d * beam_ + best].parent;
    }
    return std::max(before->loss, 0.f);
  }

 private:
  // Keeps `paths` in order of loss. Of equal changes, the first row wins.
  template <int kBytes>
  BHE_INLINE void Offer(float* changes, int64_t rows, float loss, int parent,
                        Path* paths) const {
    using L = Lanes<kBytes>;
    // Most rows are no use, so the least of each lane is found first.
    constexpr int kLanes = 16;
    alignas(64) float least[kLanes];
    for (int k = 0; k < kLanes; k += L::kCount) {
      typename L::Floats low = L::Load(changes + k);
      for (int64_t row = kLanes + k; row < rows; row += kLanes) {
        const typename L::Floats next = L::Load(changes + row);
        low = next < low ? next : low;
      }
      L::Store(low, least + k);
    }
    for (int taken = 0; taken < beam_; ++taken) {
      int lane = 0;
      float low = least[0];
      for (int k = 1; k < kLanes; ++k) {
        lane = least[k] < low ? k : lane;
        low = least[k] < low ? least[k] : low;
      }
      if (!(loss + low < paths[beam_ - 1].loss)) return;
      int64_t found = lane;
      for (int64_t row = rows - kLanes + lane; row >= 0; row -= kLanes)
        found = changes[row] == low ? row : found;
      int place = beam_ - 1;
      for (; place > 0 && loss + low < paths[place - 1].loss; --place)
        paths[place] = paths[place - 1];
      paths[place] = {loss + low, static_cast<int16_t>(parent),
                      static_cast<int16_t>(found)};
      if (taken + 1 == beam_) return;
      changes[found] = low = kInfinity;
      for (int64_t row = lane; row < rows; row += kLanes)
        low = changes[row] < low ? changes[row] : low;
      least[lane] = low;
    }
  }

  const int beam_;
  std::vector<Step> steps_;
  // `pulls_` has those of one step's paths, and then those of the next.
  Matrix metric_, pulls_, scratch_;
  std::vector<Path> paths_;
};

}  // namespace

void EncodeSums(const Executor& executor, const Points& points,
                const float* metrics, int64_t num_groups,
                const std::vector<Codebook>& codebooks, int beam,
                uint8_t* codes, float* losses) {
  if (beam < 1 || beam > kMaxBeam)
    Refuse("beam = ", beam, " is impossible; use 1 to ", kMaxBeam);
  for (const Codebook& each : codebooks) {
    if (each.rows < 1 || each.rows > kMaxCodebookRows ||
        each.span > kMaxCodebookRows) {
      Refuse("a codebook is ", each.rows, " by ", each.span, "; use 1 to ",
             kMaxCodebookRows, " of each");
    }
  }
  CheckGroups(points, num_groups);
  const int64_t width = points.width, depth = codebooks.size();
  double cost = width * width;
  for (const Codebook& each : codebooks)
    cost += beam * each.span * (each.rows + 2.0 * width);
  const int threads = executor.ThreadsFor(points.count * cost / 16);
  const int64_t parts = threads > 1 ? 4 * threads : 1;
  executor.RunAllocating(parts, threads, [&](int64_t part) {
    Search search(codebooks, width, beam);
    const int64_t begin = points.count * part / parts;
    const int64_t end = points.count * (part + 1) / parts;
    Dispatch(executor.isa(), [&](auto bytes) BHE_INLINE {
      constexpr int kBytes = decltype(bytes)::value;
      for (int64_t i = begin; i < end; ++i) {
        if (i == begin || points.groups[i] != points.groups[i - 1])
          search.SetMetric<kBytes>(metrics + points.groups[i] * width * width);
        losses[i] =
            search.Encode<kBytes>(points.values + i * width, codes + i * depth);
      }
    });
  });
}

}  // namespace bhe
