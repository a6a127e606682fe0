#include "cc/core/lookup.h"

#include <algorithm>
#include <memory>

#include "cc/core/errors.h"

namespace bhe {
namespace {

// Rows are computed a chunk of keys at a time, into a buffer that stays in the
// first-level cache.
constexpr int64_t kChunkRows = 1024;

// How many row reads lie between asking for a row and using it.
constexpr int kPrefetchRows = 32;

// One chunk of keys whose rows are known.
template <typename T>
struct Chunk {
  const int64_t* rows;  // [blocks, count]
  int64_t count;
  const Share<T>* shares;  // If pooled.
  T* output;               // Of the first bag if pooled, else of the first key.
};

template <typename T, int kBytes, bool kProduct, bool kPooled>
BHE_INLINE inline void FuseChunk(const LookupPlan& plan,
                                 const LookupInputs<T>& inputs,
                                 const Chunk<T> chunk) {
  const T* const table = inputs.table;
  const int64_t width = inputs.width;
  const int64_t count = chunk.count;
  const int blocks = plan.scheme.num_blocks();
  const int segments = plan.segments();
  const int fused = blocks / segments;
  const int64_t output_dim = segments * width;
  const int64_t ahead = kPrefetchRows / blocks + 1;
  const T fusion_factor = plan.fusion_factor<T>();

  for (int64_t i = 0; i < count; ++i) {
    if (i + ahead < count) {
      for (int b = 0; b < blocks; ++b) {
        PrefetchRow(table, chunk.rows[b * count + i + ahead], width);
      }
    }
    T* to = chunk.output + (kPooled ? chunk.shares[i].bag : i) * output_dim;
    const int64_t* rows = chunk.rows + i;
    if (rows[0] == kMaskedRow) {
      if (!kPooled) std::fill_n(to, output_dim, T{0});
      continue;
    }
    const T factor =
        kPooled ? chunk.shares[i].factor * fusion_factor : fusion_factor;
    for (int s = 0; s < segments; ++s, to += width, rows += count) {
      ForEachTile<T, kBytes>(width, [&](auto tile, int64_t column) BHE_INLINE {
        tile.Load(table + rows[0] * width + column);
        for (int b = 1; b < fused; ++b) {
          const T* row = table + rows[b * count] * width + column;
          kProduct ? tile.Multiply(row) : tile.Add(row);
        }
        tile.Scale(factor);
        if (kPooled) tile.Add(to + column);
        tile.Store(to + column);
      });
    }
  }
}

template <typename T>
void LookupBags(Isa isa, const LookupPlan& plan, const LookupInputs<T>& inputs,
                int64_t first_bag, int64_t end_bag, Share<T>* shares,
                T* output) {
  const int blocks = plan.scheme.num_blocks();
  const int64_t output_dim = plan.segments() * inputs.width;
  if (plan.pooled()) {
    ComputeShares(plan.combiner, inputs.keys, inputs.bags, inputs.weights,
                  first_bag, end_bag, shares);
    std::fill(output + first_bag * output_dim, output + end_bag * output_dim,
              T{0});
  }

  int64_t rows[kChunkRows];
  const int64_t step = std::min(kMaxChunk, kChunkRows / blocks);
  const int64_t end = inputs.bags.first_key(end_bag);
  for (int64_t i = inputs.bags.first_key(first_bag); i < end; i += step) {
    const int64_t count = std::min(step, end - i);
    ComputeRows(isa, plan.scheme, inputs.keys, i, count, 0, blocks, rows);
    const Chunk<T> chunk =
        plan.pooled() ? Chunk<T>{rows, count, shares + i, output}
                      : Chunk<T>{rows, count, nullptr, output + i * output_dim};
    WithConstant(plan.fusion == Fusion::kProduct, [&](auto product) {
      WithConstant(plan.pooled(), [&](auto pooled) {
        Dispatch(isa, [&](auto bytes) BHE_INLINE {
          FuseChunk<T, bytes, product, pooled>(plan, inputs, chunk);
        });
      });
    });
  }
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

template <typename T>
void CheckLookup(const LookupPlan& plan, const LookupInputs<T>& inputs) {
  if (inputs.table_rows != plan.scheme.num_rows() || inputs.width < 1) {
    Refuse("the table has shape [", inputs.table_rows, ", ", inputs.width,
           "], but this row scheme needs ", plan.scheme.num_rows(),
           " rows and at least one column");
  }
  const int64_t max_keys = kMaxRowReads / plan.scheme.num_blocks();
  if (inputs.keys.count > max_keys) {
    Refuse("the batch has ", inputs.keys.count, " IDs, but with ",
           plan.scheme.num_blocks(), " blocks at most ", max_keys,
           " fit in one call; use smaller batches");
  }
  CheckBags(inputs.bags, inputs.keys.count);
  CheckKeyRange(plan.scheme, inputs.keys);
}

template <typename T>
void Lookup(const Executor& executor, const LookupPlan& plan,
            const LookupInputs<T>& inputs, T* output) {
  if (inputs.bags.count == 0) return;
  const std::unique_ptr<Share<T>[]> shares(
      plan.pooled() ? new Share<T>[inputs.keys.count] : nullptr);
  const double keys_per_bag = 1.0 * inputs.keys.count / inputs.bags.count;
  const double cost =
      keys_per_bag * plan.scheme.num_blocks() * (inputs.width + kCostPerRow);
  executor.ForRanges(inputs.bags.count, cost, [&](int64_t begin, int64_t end) {
    LookupBags(executor.isa(), plan, inputs, begin, end, shares.get(), output);
  });
}

template void CheckLookup(const LookupPlan&, const LookupInputs<float>&);
template void CheckLookup(const LookupPlan&, const LookupInputs<double>&);
template void Lookup(const Executor&, const LookupPlan&,
                     const LookupInputs<float>&, float*);
template void Lookup(const Executor&, const LookupPlan&,
                     const LookupInputs<double>&, double*);

}  // namespace bhe
