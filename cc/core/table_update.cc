#include "cc/core/table_update.h"

#include <algorithm>
#include <vector>

#include "cc/core/final_gradient.h"
#include "cc/core/table_lookup.h"
#include "cc/core/table_moves.h"

namespace bhe {
namespace {

// How many keys lie between asking for a row and updating it.
constexpr int64_t kPrefetchKeys = 8;

// The cell of each key, with the blocks that the gradient needs. It is null for
// a key that has no blocks and that no policy counts.
std::vector<Cell*> MakeRoom(const Executor& executor,
                            const SparseGradient& gradient, TableState& state) {
  std::vector<Cell*> cells(gradient.size());
  FindAllCells(executor, state, gradient.keys, cells.data());

  const bool counts_all = state.options.policy.rule != PolicyRule::kNone;
  std::vector<Move> moves;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    const int blocks = gradient.blocks[i];
    if (cells[i] != nullptr ? cells[i]->stored < blocks
                            : blocks > 0 || counts_all)
      moves.push_back({i, blocks});
  }
  MoveKeys(executor, gradient.keys, moves, cells, state);
  return cells;
}

}  // namespace

void PreviewUpdate(const Executor& executor, const TableState& state,
                   const Update& update, float* before, float* after) {
  const SparseGradient& gradient = *update.sum.gradient;
  const int64_t width = state.options.width(),
                block_dim = state.options.block_dim;
  const FinalGradient final_gradient(update, width);
  const UpdateRule rule(update.settings, state.step + 1);
  const SlotLayout layout = SlotLayout::For(update.settings);
  executor.ForRanges(
      gradient.size(), 4 * width + kCostPerFind,
      [&](int64_t begin, int64_t end) {
        float slots[kMaxSlots * kMaxTableWidth], buffer[kMaxTableWidth];
        std::fill(before + begin * width, before + end * width, 0.f);
        for (int64_t i = begin; i < end; ++i) {
          const Shard& shard = state.ShardOf(gradient.keys[i]);
          const Cell* const cell = shard.index.Find(gradient.keys[i]);
          const int stored =
              cell != nullptr && !state.budget ? cell->stored : 0;
          state.Read(gradient.keys[i], cell,
                     std::max<int>(stored, gradient.blocks[i]),
                     before + i * width);
          std::copy_n(before + i * width, width, after + i * width);

          const int64_t kept =
              layout.SameRule(state.slot_layout) ? stored * block_dim : 0;
          for (int s = 0; kept > 0 && s < layout.count(); ++s) {
            std::copy_n(shard.slots(*cell) + s * kept, kept, slots + s * width);
          }
          layout.Fill(kept, width, slots);
          rule.Apply(final_gradient.Get(i, buffer),
                     gradient.blocks[i] * block_dim, after + i * width, slots,
                     width);
        }
      });
}

void ApplyUpdate(const Executor& executor, const Update& update,
                 TableState& state) {
  const SparseGradient& gradient = *update.sum.gradient;
  const TableOptions& options = state.options;
  const int64_t width = options.width(), block_dim = options.block_dim;
  const FinalGradient final_gradient(update, width);
  state.SetRule(SlotLayout::For(update.settings));
  const std::vector<Cell*> cells = MakeRoom(executor, gradient, state);

  const int64_t step = ++state.step;
  state.edits = 0;
  const UpdateRule rule(update.settings, step);
  const bool fold_follows = step % options.policy.update_every == 0;
  const bool in_place =
      update.rows != nullptr || (options.value_type == ValueType::kFloat32 &&
                                 update.constrained == nullptr);
  const uint64_t noise_salt = Salt(state.seed, 1, step);
  executor.ForRanges(
      gradient.size(), 4 * width + kCostPerFind,
      [&](int64_t begin, int64_t end) {
        Dispatch(executor.isa(), [&](auto) BHE_INLINE {
          float values[kMaxTableWidth], buffer[kMaxTableWidth];
          for (int64_t i = begin; i < end; ++i) {
            if (i + 2 * kPrefetchKeys < end)
              __builtin_prefetch(cells[i + 2 * kPrefetchKeys]);
            if (const Cell* later = i + kPrefetchKeys < end
                                        ? cells[i + kPrefetchKeys]
                                        : nullptr) {
              state.ShardOf(later->key).Prefetch(*later);
            }
            if (cells[i] == nullptr) continue;
            Cell& cell = *cells[i];
            const Shard& shard = state.ShardOf(cell.key);
            const int64_t read = gradient.blocks[i] * block_dim,
                          stored = cell.stored * block_dim;
            if (!in_place)
              DecodeValues(options.value_type, shard.values(cell), stored,
                           values);
            float* const row =
                update.rows != nullptr
                    ? update.rows + i * width
                    : reinterpret_cast<float*>(shard.values(cell));
            rule.Apply(final_gradient.Get(i, buffer), read,
                       in_place ? row : values, shard.slots(cell), stored);
            for (int64_t c = 0; update.constrained != nullptr && c < stored;
                 ++c) {
              const float before = update.constrained[i * width + c];
              const float after =
                  update.constrained[(gradient.size() + i) * width + c];
              values[c] =
                  values[c] == before ? after : values[c] + (after - before);
            }
            if (!in_place) {
              EncodeValues(options.value_type, values, stored,
                           shard.values(cell), Hash(cell.key, noise_salt));
            }
            Counters& counters = shard.counters(cell);
            counters.speed += gradient.counts[i];
            counters.last_step = static_cast<uint32_t>(step);
            if (!fold_follows) state.policy.Promote(cell, counters);
          }
        });
      });
}

}  // namespace bhe
