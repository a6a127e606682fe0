#include "cc/core/hashed/lookup.h"

#include <algorithm>

#include "cc/core/base/bag_sums.h"
#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// How many keys lie between asking for a row and using it.
constexpr int kPrefetchKeys = 8;

// Keys whose rows are known, and the rows of theirs that fuse into one vector:
// those of all blocks or, to concatenate, of one. Passed by value, so that the
// compiler knows that no store changes it.
template <typename T>
struct Chunk {
  const T* matrix;
  int64_t width;
  const int64_t* rows;  // [blocks, count]
  int blocks;
  int64_t count;
  T factor;
  bool prefetches;         // Then `rows` has kPrefetchKeys more entries.
  const Share<T>* shares;  // If pooled.
  T* output;               // Of the first bag if pooled, else of the first key.
  int64_t output_dim;
  bool streams;  // Only if not pooled.

  // `row` is a key's entry for the first block. Returns false if it is masked.
  template <bool kProduct, typename Tile>
  BHE_INLINE bool Fuse(const int64_t* row, int64_t column, Tile& tile) const {
    const int64_t* const end = row + blocks * count;
    const auto values = [&]() BHE_INLINE {
      if (prefetches && column == 0)
        PrefetchRow(matrix, row[kPrefetchKeys], width);
      return matrix + *row * width + column;
    };
    if (*row == kMaskedRow) return false;
    tile.Load(values());
    while ((row += count) != end)
      kProduct ? tile.Multiply(values()) : tile.Add(values());
    return true;
  }
};

template <bool kProduct, typename T, typename Tiling>
BHE_INLINE inline void WriteKeys(const Chunk<T> chunk, const Tiling tiling) {
  T* to = chunk.output;
  for (const int64_t* row = chunk.rows; row != chunk.rows + chunk.count;
       ++row, to += chunk.output_dim) {
    tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
      if (chunk.template Fuse<kProduct>(row, column, tile))
        tile.Scale(chunk.factor);
      tile.Store(to + column, chunk.streams);
    });
  }
}

template <bool kProduct, typename T, typename Tiling>
BHE_INLINE inline void PoolKeys(const Chunk<T> chunk, const Tiling tiling) {
  AddToBags(tiling, chunk.shares, chunk.count, chunk.output, chunk.output_dim,
            [chunk](int64_t i, int64_t column, auto& tile) BHE_INLINE {
              if (!chunk.template Fuse<kProduct>(chunk.rows + i, column, tile))
                return false;
              tile.Scale(chunk.shares[i].factor * chunk.factor);
              return true;
            });
}

template <bool kProduct, typename T>
void FuseChunk(Isa isa, const Chunk<T>& chunk) {
  if (chunk.shares != nullptr) {
    DispatchTiled<T>(isa, chunk.width, [&](auto tiling) BHE_INLINE {
      PoolKeys<kProduct>(chunk, tiling);
    });
  } else {
    DispatchTiled<T>(isa, chunk.width, [&](auto tiling) BHE_INLINE {
      WriteKeys<kProduct>(chunk, tiling);
    });
  }
}

template <typename T>
void LookupKeys(Isa isa, const LookupPlan& plan, const LookupInputs<T>& inputs,
                int64_t begin, int64_t end, const Share<T>* shares, T* output) {
  const int blocks = plan.scheme.num_blocks();
  const int64_t output_dim = plan.segments() * inputs.width;
  const auto fuse = plan.fusion == Fusion::kProduct ? FuseChunk<true, T>
                                                    : FuseChunk<false, T>;
  const bool prefetch = WorthPrefetching<T>(inputs.matrix_rows, inputs.width);
  const bool streams =
      !plan.pooled() &&
      WorthStreaming(output, inputs.keys.count * output_dim, inputs.width);
  int64_t rows[kChunkRows + kPrefetchKeys];
  const int64_t step = ChunkKeys(blocks);
  for (int64_t i = begin; i < end; i += step) {
    const int64_t count = std::min(step, end - i);
    ComputeRows(isa, plan.scheme, inputs.keys, i, count, 0, blocks, rows);
    std::fill_n(rows + blocks * count, kPrefetchKeys, 0);
    for (int s = 0; s < plan.segments(); ++s) {
      T* const to = output + (plan.pooled() ? 0 : i * output_dim);
      fuse(isa, {inputs.matrix, inputs.width, rows + s * count,
                 blocks / plan.segments(), count, plan.fusion_factor<T>(),
                 prefetch, plan.pooled() ? shares + i : nullptr,
                 to + s * inputs.width, output_dim, streams});
    }
  }
  if (streams) FinishStreaming();
}

}  // namespace

Fusion ParseFusion(std::string_view name) {
  if (name == "sum") return Fusion::kSum;
  if (name == "mean") return Fusion::kMean;
  if (name == "product") return Fusion::kProduct;
  if (name == "concat") return Fusion::kConcat;
  Refuse("fusion = \"", name,
         "\" is unknown; use \"sum\", \"mean\", \"product\" or \"concat\"");
}

void CheckLookupSizes(const RowScheme& scheme, int64_t matrix_rows,
                      int64_t width, int64_t num_keys) {
  if (matrix_rows != scheme.num_rows() || width < 1) {
    Refuse("the table has shape [", matrix_rows, ", ", width,
           "], but this row scheme needs ", scheme.num_rows(),
           " rows and at least one column");
  }
  const int64_t max_keys = kMaxRowReads / scheme.num_blocks();
  if (num_keys > max_keys) {
    Refuse("the batch has ", num_keys, " IDs, but with ", scheme.num_blocks(),
           " blocks at most ", max_keys,
           " fit in one call; use smaller batches");
  }
}

template <typename T>
void CheckLookup(const LookupPlan& plan, const LookupInputs<T>& inputs) {
  CheckLookupSizes(plan.scheme, inputs.matrix_rows, inputs.width,
                   inputs.keys.count);
  CheckBags(inputs.bags, inputs.keys.count);
  CheckKeyRange(plan.scheme, inputs.keys);
}

template <typename T>
void Lookup(const Executor& executor, const LookupPlan& plan,
            const LookupInputs<T>& inputs, T* output) {
  ForKeysOfBags(
      executor, plan.combiner, inputs.keys, inputs.bags, inputs.weights,
      plan.scheme.num_blocks() * (inputs.width + kCostPerRow), output,
      plan.segments() * inputs.width,
      [&](int64_t begin, int64_t end, const Share<T>* shares) {
        LookupKeys(executor.isa(), plan, inputs, begin, end, shares, output);
      });
}

template void CheckLookup(const LookupPlan&, const LookupInputs<float>&);
template void CheckLookup(const LookupPlan&, const LookupInputs<double>&);
template void Lookup(const Executor&, const LookupPlan&,
                     const LookupInputs<float>&, float*);
template void Lookup(const Executor&, const LookupPlan&,
                     const LookupInputs<double>&, double*);

}  // namespace bhe
