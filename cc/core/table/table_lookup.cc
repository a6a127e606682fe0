// A lookup takes a run of keys at a time. It first finds where each one's
// values are, and then copies or pools them. Each loop is short, so that the
// processor looks many keys ahead.
#include "cc/core/table/table_lookup.h"

#include <algorithm>
#include <optional>

#include "cc/core/base/bag_sums.h"

namespace bhe {
namespace {

constexpr int64_t kRun = RowStore::kMostInRun;
// How many keys lie between asking for a row and reading it.
constexpr int64_t kAhead = 16;

// The keys of one run, from 0. Passed by value, so that the compiler knows that
// no store changes it.
struct Run {
  const int64_t* keys;
  int64_t count;
  int64_t* blocks;             // That each key reads.
  const float** values;        // Of each key, and of kAhead more for Prefetch.
  const Share<float>* shares;  // Null unless pooled.
  float* output;               // Of the first bag if pooled, else of key 0.
  int64_t width;
  bool streams;  // Only if not pooled.

  BHE_INLINE void Prefetch(int64_t i) const {
    PrefetchRow(values[i + kAhead], 0, width);
  }
};

// A key whose values must be decoded or filled up, or whose row is outdated.
struct Deferred {
  int64_t i;
  Row row;
};

// Whether the first `columns` can be read from the row as it stands.
BHE_INLINE inline bool IsReadable(Row row, bool floats, int64_t columns) {
  return floats && row && row.columns() >= columns;
}

// Sets the values of each key that can be read from its row as it stands, and
// with kByPolicy its blocks. Returns the end of the list of the others.
template <bool kByPolicy>
Deferred* Locate(const TableState& state, const Run run, Deferred* deferred) {
  const WidthPolicy& policy = *state.policy;
  const int64_t block_dim = state.options.block_dim;
  const bool floats = state.options.value_type == ValueType::kFloat32;
  state.store.FindRun(run.keys, run.count, [&](int64_t i, Row row) BHE_INLINE {
    if (run.shares == nullptr && !run.streams)
      PrefetchRow(run.output, i, run.width);
    if (!row) {
      run.values[i] = run.output;
      policy.PrefetchUnstored(run.keys[i]);
      *deferred++ = {i, row};
      return;
    }
    run.values[i] = row.floats();
    const bool outdated = kByPolicy && policy.IsOutdated(row);
    if (kByPolicy && !outdated) run.blocks[i] = policy.BlocksRead(row);
    if (outdated || !IsReadable(row, floats, run.blocks[i] * block_dim)) {
      row.PrefetchValues();
      if (outdated) row.PrefetchCounters();
      *deferred++ = {i, row};
    } else if (i < kAhead) {
      row.PrefetchValues();
    }
  });
  std::fill_n(run.values + run.count, kAhead, run.output);
  return deferred;
}

template <typename Tiling>
BHE_INLINE inline void ReadWholeRows(const Run run, const Tiling tiling,
                                     int64_t begin, int64_t end) {
  if (run.shares != nullptr) {
    return AddToBags(tiling, run.shares + begin, end - begin, run.output,
                     run.width,
                     [=](int64_t i, int64_t column, auto& tile) BHE_INLINE {
                       if (column == 0) run.Prefetch(begin + i);
                       tile.Load(run.values[begin + i] + column);
                       tile.Scale(run.shares[begin + i].factor);
                       return true;
                     });
  }
  for (int64_t i = begin; i < end; ++i) {
    run.Prefetch(i);
    const float* const from = run.values[i];
    tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
      tile.Load(from + column);
      tile.Store(run.output + i * run.width + column, run.streams);
    });
  }
}

// The tiling is that of one block.
template <typename Tiling>
BHE_INLINE inline void ReadBlocks(const Run run, const Tiling tiling,
                                  int64_t begin, int64_t end) {
  static constexpr float kZeros[kMaxTableWidth] = {};
  for (int64_t i = begin; i < end; ++i) {
    run.Prefetch(i);
    if (run.shares != nullptr) {
      AddScaled(tiling, run.blocks[i], run.values[i], run.shares[i].factor,
                run.output + run.shares[i].bag * run.width);
      continue;
    }
    // Choosing an address costs less than a branch that is hard to predict.
    const float* const sources[] = {kZeros, run.values[i]};
    const int64_t read = run.blocks[i] * tiling.width;
    for (int64_t start = 0; start < run.width; start += tiling.width) {
      const float* const from = sources[start < read] + start;
      tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
        tile.Load(from + column);
        tile.Store(run.output + i * run.width + start + column, run.streams);
      });
    }
  }
}

void Read(Isa isa, const TableOptions& options, const Run& run, int64_t begin,
          int64_t end) {
  int64_t unread = 0;
  for (int64_t i = begin; i < end; ++i)
    unread |= run.blocks[i] ^ options.num_blocks;
  if (unread == 0) {
    DispatchTiled<float>(isa, run.width, [&](auto tiling) BHE_INLINE {
      ReadWholeRows(run, tiling, begin, end);
    });
  } else {
    DispatchTiled<float>(isa, options.block_dim, [&](auto tiling) BHE_INLINE {
      ReadBlocks(run, tiling, begin, end);
    });
  }
}

// With `by_policy` it sets the run's blocks, which are given otherwise.
void LookUpRun(Isa isa, const TableState& state, const Run run, bool by_policy,
               std::optional<int64_t> mask) {
  Deferred deferred[kRun];
  const Deferred* const last = by_policy ? Locate<true>(state, run, deferred)
                                         : Locate<false>(state, run, deferred);
  for (const Deferred* key = deferred; by_policy && key != last; ++key)
    run.blocks[key->i] = state.policy->BlocksRead(key->row);
  for (int64_t i = 0; mask && i < run.count; ++i)
    run.blocks[i] = run.keys[i] == *mask ? 0 : run.blocks[i];

  // The deferred keys are put together in a buffer, as many at a time as fit.
  const bool floats = state.options.value_type == ValueType::kFloat32;
  float buffer[kMaxTableWidth];
  const Deferred* key = deferred;
  for (int64_t begin = 0, end; begin < run.count; begin = end) {
    for (int64_t used = 0; key != last && used + run.width <= kMaxTableWidth;
         ++key) {
      const int64_t read = run.blocks[key->i] * state.options.block_dim;
      if (IsReadable(key->row, floats, read)) continue;
      state.Read(run.keys[key->i], key->row, read, buffer + used);
      run.values[key->i] = buffer + used;
      used += read;
    }
    end = key != last ? key->i : run.count;
    Read(isa, state.options, run, begin, end);
  }
}

}  // namespace

void LookupInTable(const Executor& executor, const TableState& state,
                   const TableBatch& batch, float* output,
                   int64_t* blocks_read) {
  const int64_t width = state.options.width();
  const bool streams =
      batch.combiner == Combiner::kNone &&
      WorthStreaming(output, batch.keys.count * width, state.options.block_dim);
  const auto read = [&](int64_t begin, int64_t end,
                        const Share<float>* shares) {
    const float* values[kRun + kAhead];
    for (int64_t i = begin; i < end; i += kRun) {
      const int64_t count = std::min(kRun, end - i);
      if (batch.blocknums != nullptr && batch.blocknums_stride == 0) {
        std::fill_n(blocks_read + i, count, batch.blocks_at(0));
      } else if (batch.blocknums != nullptr) {
        for (int64_t k = i; k < i + count; ++k)
          blocks_read[k] = batch.blocks_at(k);
      }
      LookUpRun(executor.isa(), state,
                {batch.keys.values + i, count, blocks_read + i, values,
                 shares ? shares + i : nullptr,
                 shares ? output : output + i * width, width, streams},
                batch.blocknums == nullptr, batch.keys.mask);
    }
    if (streams) FinishStreaming();
  };
  ForKeysOfBags(executor, batch.combiner, batch.keys, batch.bags, batch.weights,
                width + kCostPerFind, output, width, read);
}

}  // namespace bhe
