// What it costs to give a point each row of a codebook, and the cheapest row.
//
// Up to a constant, a squared distance under any metric is linear in the point.
// So the caller turns its codebook and each group's metric into a matrix A, and
//
//   cost(point, row) = A[group][width][row] + sum_j point[j] * A[group][j][row]
#ifndef BHE_CORE_LEARNED_ROW_COSTS_H_
#define BHE_CORE_LEARNED_ROW_COSTS_H_

#include <cstdint>
#include <cstring>
#include <vector>

#include "cc/core/base/executor.h"

namespace bhe {

inline constexpr int kMaxCodebookRows = 256;

template <int kBytes>
struct Lanes {
  static constexpr int kCount = kBytes / sizeof(float);
  typedef float Floats __attribute__((vector_size(kBytes)));
  typedef int32_t Ints __attribute__((vector_size(kBytes)));

  // The memory need not be aligned.
  BHE_INLINE static Floats Load(const float* from) {
    Floats values;
    std::memcpy(&values, from, kBytes);
    return values;
  }
  template <typename Vector, typename T>
  BHE_INLINE static void Store(const Vector& values, T* to) {
    std::memcpy(to, &values, kBytes);
  }
};

struct Points {
  int64_t count, width;
  const float* values;    // [count, width]
  const int32_t* groups;  // [count]
};

// Throws unless each point's group is below `num_groups`.
void CheckGroups(const Points& points, int64_t num_groups);

class RowCosts {
 public:
  // `matrices` is [num_groups, width + 1, rows]. Throws unless `points` suits.
  RowCosts(const Points& points, const float* matrices, int64_t num_groups,
           int64_t rows);

  int64_t count() const { return points_.count; }
  int rows() const { return rows_; }
  double cost_per_point() const { return (points_.width + 4.0) * stride_ / 4; }

  // Fills `costs`, which has room for kMaxCodebookRows, and returns the first
  // of the cheapest rows.
  template <int kBytes>
  BHE_INLINE int Compute(int64_t point, float* costs) const {
    using Floats = typename Lanes<kBytes>::Floats;
    using Ints = typename Lanes<kBytes>::Ints;
    constexpr int kLanes = Lanes<kBytes>::kCount;
    int row = 0;
    for (; row + 4 * kLanes <= stride_; row += 4 * kLanes)
      Sum<kBytes, 4>(point, row, costs);
    for (; row < stride_; row += kLanes) Sum<kBytes, 1>(point, row, costs);

    Floats least = Lanes<kBytes>::Load(costs);
    Ints first{};
    for (row = kLanes; row < stride_; row += kLanes) {
      const Floats next = Lanes<kBytes>::Load(costs + row);
      const Ints lower = next < least;
      first = lower ? Ints{} + row : first;
      least = lower ? next : least;
    }
    float lowest = least[0];
    for (int k = 1; k < kLanes; ++k)
      lowest = least[k] < lowest ? least[k] : lowest;
    int best = rows_ - 1;  // Only a NaN equals nothing.
    for (int k = 0; k < kLanes; ++k) {
      const int candidate = least[k] == lowest ? first[k] + k : best;
      best = candidate < best ? candidate : best;
    }
    return best;
  }

 private:
  template <int kBytes, int kRegisters>
  BHE_INLINE void Sum(int64_t point, int row, float* costs) const {
    using Floats = typename Lanes<kBytes>::Floats;
    constexpr int kLanes = Lanes<kBytes>::kCount;
    const int64_t width = points_.width;
    const float* values = points_.values + point * width;
    const float* matrix =
        matrices_.data() + points_.groups[point] * (width + 1) * stride_ + row;
    const auto line = [&](int64_t j, int k) BHE_INLINE {
      return Lanes<kBytes>::Load(matrix + j * stride_ + k * kLanes);
    };
    Floats sums[kRegisters];
    for (int k = 0; k < kRegisters; ++k) sums[k] = line(width, k);
    for (int64_t j = 0; j < width; ++j) {
      for (int k = 0; k < kRegisters; ++k) sums[k] += line(j, k) * values[j];
    }
    for (int k = 0; k < kRegisters; ++k)
      Lanes<kBytes>::Store(sums[k], costs + row + k * kLanes);
  }

  Points points_;
  int rows_;
  // `rows_`, rounded up to the widest register by rows of infinite cost.
  int stride_;
  std::vector<float> matrices_;
};

}  // namespace bhe

#endif  // BHE_CORE_LEARNED_ROW_COSTS_H_
