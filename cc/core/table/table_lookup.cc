#include "cc/core/table/table_lookup.h"

#include <algorithm>

#include "cc/core/base/bag_sums.h"

namespace bhe {
namespace {

struct Job {
  const TableState& state;
  const TableBatch& batch;
  const Share<float>* shares;  // Null unless pooled.
  float* output;
  int64_t* blocks_read;
};

// The usual case, in which every key reads all of its float32 values.
template <bool kPooled, typename Tiling>
BHE_INLINE inline void ReadWholeRows(const Job job, const Tiling tiling,
                                     int64_t begin, int64_t end) {
  const TableState& state = job.state;
  const WidthPolicy& policy = *state.policy;
  const Keys keys = job.batch.keys;
  const int64_t width = tiling.width;
  std::fill(job.blocks_read + begin, job.blocks_read + end,
            state.options.num_blocks);
  float buffer[kMaxTableWidth];
  const auto missing = [&](int64_t key)
                           BHE_INLINE { policy.PrefetchUnstored(key); };
  state.store.FindEach(
      keys.values, begin, end, missing, [&](int64_t i, Row row) BHE_INLINE {
        const float* from = buffer;
        if (row && row.columns() == width) {
          from = row.floats();
        } else {
          state.Read(keys.values[i], row, width, buffer);
        }
        if constexpr (kPooled) {
          AddScaled(tiling, 1, from, job.shares[i].factor,
                    job.output + job.shares[i].bag * width);
        } else {
          tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
            tile.Load(from + column);
            tile.Store(job.output + i * width + column);
          });
        }
      });
}

bool ReadsWholeRows(const TableState& state, const TableBatch& batch) {
  if (state.options.value_type != ValueType::kFloat32 || batch.keys.mask)
    return false;
  if (batch.blocknums == nullptr)
    return !state.policy->has_outdated_rows() &&
           state.policy->BlocksRead(Row()) == state.options.num_blocks;
  return batch.blocknums_stride == 0 &&
         batch.blocks_at(0) == state.options.num_blocks;
}

template <typename Tiling>
BHE_INLINE inline void ReadKeys(const Job job, const Tiling tiling,
                                int64_t begin, int64_t end) {
  const TableState& state = job.state;
  const WidthPolicy& policy = *state.policy;
  // Copies, which the compiler knows that no store can change.
  const TableBatch batch = job.batch;
  const int64_t* const keys = batch.keys.values;
  const int64_t block_dim = tiling.width, width = state.options.width();
  const bool floats = state.options.value_type == ValueType::kFloat32;

  float buffer[kMaxTableWidth];
  const auto missing = [&](int64_t key)
                           BHE_INLINE { policy.PrefetchUnstored(key); };
  const auto read_key = [&](int64_t i, Row row) BHE_INLINE {
    const int blocks = keys[i] == batch.keys.mask   ? 0
                       : batch.blocknums != nullptr ? batch.blocks_at(i)
                                                    : policy.BlocksRead(row);
    job.blocks_read[i] = blocks;
    const int64_t read = blocks * block_dim;
    const float* from = buffer;
    if (floats && row && row.columns() >= read) {
      from = row.floats();
    } else {
      state.Read(keys[i], row, read, buffer);
    }

    if (job.shares != nullptr) {
      const Share<float> share = job.shares[i];
      return AddScaled(tiling, blocks, from, share.factor,
                       job.output + share.bag * width);
    }
    float* const to = job.output + i * width;
    for (int64_t start = 0; start < width; start += block_dim) {
      tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
        if (start < read) tile.Load(from + start + column);
        tile.Store(to + start + column);
      });
    }
  };
  state.store.FindEach(keys, begin, end, missing, read_key);
}

}  // namespace

void LookupInTable(const Executor& executor, const TableState& state,
                   const TableBatch& batch, float* output,
                   int64_t* blocks_read) {
  const int64_t width = state.options.width();
  ForKeysOfBags(executor, batch.combiner, batch.keys, batch.bags, batch.weights,
                width + kCostPerFind, output, width,
                [&](int64_t begin, int64_t end, const Share<float>* shares) {
                  const Job job{state, batch, shares, output, blocks_read};
                  const auto run = [&](int64_t columns, const auto& body) {
                    DispatchTiled<float>(executor.isa(), columns, body);
                  };
                  if (!ReadsWholeRows(state, batch)) {
                    run(state.options.block_dim, [&](auto tiling) BHE_INLINE {
                      ReadKeys(job, tiling, begin, end);
                    });
                  } else if (shares != nullptr) {
                    run(width, [&](auto tiling) BHE_INLINE {
                      ReadWholeRows<true>(job, tiling, begin, end);
                    });
                  } else {
                    run(width, [&](auto tiling) BHE_INLINE {
                      ReadWholeRows<false>(job, tiling, begin, end);
                    });
                  }
                });
}

}  // namespace bhe
