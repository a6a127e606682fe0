#include "cc/core/learned/trellis.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "cc/core/base/bit_cast.h"
#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// Columns take these in turn. With one for all, a column's phase would fix the
// phase before it, and the search would gain little. They came from a search on
// normal values. Each has at most 11 bits, so a GPU's TF32 holds it exactly.
constexpr int kFactors[] = {957, 915, 1045, 1085, 417, 331, 411, 1737};

constexpr uint32_t kDead = 0x7E000000;

// The inverse of an odd number, modulo 2^16.
constexpr uint32_t Inverse(uint32_t odd) {
  uint32_t inverse = odd;
  for (int i = 0; i < 3; ++i) inverse *= 2 - odd * inverse;
  return inverse;
}

// The phase, in units of 2^-16, whose value is the nearest to `target`.
BHE_INLINE inline int32_t PhaseOf(float target, float curve) {
  target = target > -1e9f ? std::min(target, 1e9f) : -1e9f;
  const float u = 2 * target / (1 + std::sqrt(1 + 4 * curve * target * target));
  return std::clamp((u + 0.5f) * 0x1p16f, 0.f, 65535.f);
}

// Of the paths that end in the same kStateBits bits, only the best goes on.
template <int kStateBits>
class Search {
  static constexpr int kStates = 1 << kStateBits;

 public:
  Search(const std::vector<TrellisColumn>& columns, float curve,
         const float* weights)
      : columns_(columns),
        curve_(curve),
        weights_(weights),
        steps_(columns.size()) {}

  BHE_INLINE void Encode(const float* targets, uint8_t* bytes, float* found) {
    const int64_t size = columns_.size();
    // Each path's loss and its last 16 bits. Only one exists at first.
    float losses[kStates];
    uint32_t tails[kStates] = {};
    std::fill_n(losses, kStates, BitCast<float>(kDead));
    losses[0] = 0;
    for (int64_t c = 0; c < size; ++c) {
      if (columns_[c].bits == 0) continue;
      Advance(columns_[c], targets[c], weights_[c], losses, tails, steps_[c]);
    }

    std::fill_n(bytes, TrellisBytes(columns_), 0);
    int state = std::min_element(losses, losses + kStates) - losses;
    for (int64_t c = size - 1; c >= 0; --c) {
      const TrellisColumn& column = columns_[c];
      if (column.bits == 0) continue;
      const int choice = steps_[c].winners[state] % (2 * kStates);
      const uint32_t digit = steps_[c].tails[choice] >> (16 - column.bits);
      const uint32_t pair = digit << column.below;
      bytes[column.last] |= pair >> 8;
      if (column.last > 0) bytes[column.last - 1] |= pair;
      state = choice % kStates;
    }
    for (int64_t c = 0; c < size; ++c)
      found[c] = TrellisValue(PhaseAt(columns_[c], bytes), curve_);
  }

 private:
  // Choice k continues the path of state k % kStates.
  struct Step {
    uint32_t tails[2 * kStates];
    // For each state, the bits of its loss, whose lowest hold its choice.
    uint32_t winners[kStates];
  };

  // Each path tries the phases on both sides of the target.
  BHE_INLINE void Advance(const TrellisColumn& column, float target,
                          float weight, float* losses, uint32_t* tails,
                          Step& step) const {
    const int bits = column.bits, below = column.below;
    const int32_t spacing = 1 << (16 - bits);
    const uint32_t factor = column.factor, mask = column.mask;
    const uint32_t half = column.half_step;
    const uint32_t inverse = Inverse(factor >> (16 - below - bits));
    const float curve = curve_;
    const int32_t wanted = std::min(PhaseOf(target, curve), 65535 - spacing);
    uint32_t keys[2 * kStates], next[2 * kStates];
    for (int side = 0; side < 2; ++side) {
      for (int k = 0; k < kStates; ++k) {
        const int32_t base =
            ((tails[k] >> (16 - below)) * factor & mask) + half;
        const int32_t phase =
            (wanted - ((wanted - base) & (spacing - 1)) + side * spacing) &
            0xFFFF;
        const uint32_t digit = (phase - base) * inverse & (65536 - spacing);
        const float error = TrellisValue(phase, curve) - target;
        const float loss = losses[k] + weight * (error * error);
        next[side * kStates + k] = digit | tails[k] >> bits;
        keys[side * kStates + k] =
            (BitCast<uint32_t>(loss) & -(2 * kStates)) | (side * kStates + k);
      }
    }
    uint32_t winners[kStates];
    std::fill_n(winners, kStates, kDead);
    for (int k = 0; k < 2 * kStates; ++k) {
      uint32_t& winner = winners[next[k] >> (16 - kStateBits)];
      winner = std::min(winner, keys[k]);
    }
    // Taking off the least keeps later errors from being rounded away.
    uint32_t least = kDead;
    for (int k = 0; k < kStates; ++k) least = std::min(least, winners[k]);
    const float floor = BitCast<float>(least & -(2 * kStates));
    for (int k = 0; k < kStates; ++k)
      losses[k] = BitCast<float>(winners[k] & -(2 * kStates)) - floor;
    for (int k = 0; k < kStates; ++k)
      tails[k] = next[winners[k] % (2 * kStates)];
    std::copy_n(next, 2 * kStates, step.tails);
    std::copy_n(winners, kStates, step.winners);
  }

  const std::vector<TrellisColumn>& columns_;
  const float curve_;
  const float* const weights_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<TrellisColumn> TrellisColumns(const uint8_t* bits, int64_t count,
                                          bool plain) {
  std::vector<TrellisColumn> columns(count);
  int32_t end = 0;
  for (int64_t c = 0; c < count; ++c) {
    const int own = bits[c];
    if (own > kMaxValueBits)
      Refuse("a column has ", own, " bits; use 0 to ", kMaxValueBits);
    end += own;
    const int32_t last = (end - 1) / 8, used = end - 8 * (last - 1);
    const int odd = plain ? 1 : kFactors[c % std::size(kFactors)];
    columns[c] = {own,
                  last,
                  used - own,
                  static_cast<uint16_t>(odd << (16 - used)),
                  static_cast<uint16_t>(plain ? 0xFFFF << (16 - own) : 0xFFFF),
                  static_cast<uint16_t>(1 << (15 - own))};
  }
  return columns;
}

void EncodeTrellis(const Executor& executor,
                   const std::vector<TrellisColumn>& columns, float curve,
                   bool thorough, const float* weights, const float* targets,
                   int64_t count, uint8_t* bytes, float* found) {
  if (columns.empty() || !(curve >= 0 && curve < 4))
    Refuse("curve = ", curve, " is impossible; use 0 to below 4, and a column");
  const int64_t width = columns.size(), size = TrellisBytes(columns);
  const int threads = executor.ThreadsFor(256.0 * count * width);
  const int64_t parts = threads > 1 ? 4 * threads : 1;
  executor.RunAllocating(parts, threads, [&](int64_t part) {
    WithConstant(thorough, [&](auto is_thorough) {
      Search<decltype(is_thorough)::value ? 7 : 5> search(columns, curve,
                                                          weights);
      const int64_t end = count * (part + 1) / parts;
      Dispatch(executor.isa(), [&](auto) BHE_INLINE {
        for (int64_t i = count * part / parts; i < end; ++i)
          search.Encode(targets + i * width, bytes + i * size,
                        found + i * width);
      });
    });
  });
}

}  // namespace bhe
