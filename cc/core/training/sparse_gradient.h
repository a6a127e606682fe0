// A table's gradient: each distinct key once, with only the blocks that
// were read. The order of keys and of additions follows from the input alone,
// so any number of threads gives the same bits.
#ifndef BHE_CORE_TRAINING_SPARSE_GRADIENT_H_
#define BHE_CORE_TRAINING_SPARSE_GRADIENT_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/base/recycler.h"
#include "cc/core/base/table_batch.h"

namespace bhe {

struct SparseGradient {
  int64_t size() const { return static_cast<int64_t>(keys.size()); }
  int64_t bytes() const {
    return offsets.back() * sizeof(float) +
           size() * (2 * sizeof(int64_t) + sizeof(float) + sizeof(uint8_t));
  }
  // Sets `offsets` from `blocks`, and makes room for the values.
  void AllocateValues(int64_t block_dim);

  std::vector<int64_t> keys;
  std::vector<float> counts;    // How often each key occurred.
  std::vector<uint8_t> blocks;  // The most that one occurrence read.
  // Key i has values[offsets[i]] to values[offsets[i + 1]].
  std::vector<int64_t> offsets;
  Scratch<float> values;
  double norm = 0;
};

struct ScaledGradient {
  std::shared_ptr<const SparseGradient> gradient;
  float factor;
};

// The gradient of a lookup. `batch` must have passed CheckBatch, with the
// blocks that the lookup read as its blocknums; `upstream` has the output's
// shape.
SparseGradient GradientOfLookup(const Executor& executor, int64_t block_dim,
                                int64_t num_blocks, const TableBatch& batch,
                                const float* upstream);

// The same from the gradient of a gather's packed blocks, with the keys, blocks
// and counts that it gave.
SparseGradient GradientOfGather(const Executor& executor, int64_t block_dim,
                                const TableBatch& distinct, const float* counts,
                                const float* upstream);

// The sum of any number of terms.
ScaledGradient SumGradients(const Executor& executor, int64_t block_dim,
                            const std::vector<ScaledGradient>& terms);

}  // namespace bhe

#endif  // BHE_CORE_TRAINING_SPARSE_GRADIENT_H_
