#include "cc/core/budget/price.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <utility>
#include <vector>

#include "cc/core/base/bit_cast.h"
#include "cc/core/budget/frozen_size.h"

namespace bhe {

float ClearingPrice(const Executor& executor, const RowStore& store,
                    const Parts<Holder>& holders,
                    const std::vector<int64_t>& others, int64_t bytes) {
  const int top = store.num_size_classes() - 1;
  // Of one part of the holders. For each size class, it has the price limit of
  // each key that has at least that class: the price at which it gives the
  // class up. They are kept as bits, since floats from 0 up are in the order of
  // theirs.
  struct Part {
    std::vector<std::vector<uint32_t>> limits;
    std::vector<std::array<int32_t, 256>> counts;
  };
  std::vector<Part> parts(holders.size());
  const int threads =
      executor.ThreadsFor(1. * SizeOf(holders) * 4 * kCostPerRow);
  executor.RunAllocating(parts.size(), threads, [&](int64_t p) {
    parts[p].limits.resize(top + 1);
    parts[p].counts.resize(top + 1);
    for (int c = 1; c <= top; ++c) {
      const float demand = Demand(store.columns(c));
      std::vector<uint32_t>& limits = parts[p].limits[c];
      limits.resize(holders[p].size());
      size_t listed = 0;
      for (const Holder& each : holders[p]) {
        limits[listed] = BitCast<uint32_t>(each.count / demand);
        listed += each.size_class >= c;
      }
      limits.resize(listed);
      if (listed == 0) break;
    }
  });
  // The price is found a byte at a time. `limits` keeps those that begin as it
  // does, and `above` counts the higher ones.
  std::vector<int64_t> above(top + 1), keys(top + 1);
  const auto fits = [&] {
    for (int c = 1; c <= top; ++c)
      keys[c] = others[c] + above[c] - (c < top ? above[c + 1] : 0);
    return OwnBytes(store, keys, kFewestBits) <= bytes;
  };
  uint32_t bits = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    executor.Run(parts.size(), threads, [&](int64_t p) {
      for (int c = 1; c <= top; ++c) {
        std::vector<uint32_t>& limits = parts[p].limits[c];
        size_t kept = 0;
        for (const uint32_t limit : limits) {
          limits[kept] = limit;
          kept += (limit ^ bits) >> shift >> 8 == 0;
        }
        limits.resize(kept);
        parts[p].counts[c] = {};
        for (const uint32_t limit : limits)
          ++parts[p].counts[c][limit >> shift & 255];
      }
    });
    std::vector<std::array<int64_t, 256>> counts(top + 1);
    for (const Part& part : parts) {
      for (int c = 1; c <= top; ++c) {
        for (int k = 0; !part.limits[c].empty() && k < 256; ++k)
          counts[c][k] += part.counts[c][k];
      }
    }
    const auto count = [&](uint32_t digit, int sign) {
      for (int c = 1; c <= top; ++c) above[c] += sign * counts[c][digit];
    };
    uint32_t digit = 255;
    for (; digit > 0; --digit) {
      count(digit, 1);
      if (fits()) continue;
      count(digit, -1);
      break;
    }
    bits |= digit << shift;
  }
  return BitCast<float>(bits);
}

float GentlePrice(const Executor& executor, const RowStore& store,
                  const Parts<Holder>& holders, double share, float price,
                  double harm, double other_repeats, double all_repeats) {
  // Sums are in whole parts of an occurrence, so their order changes nothing.
  constexpr float kParts = 16, kMostRepeats = 0x1p26f;
  using Loss = std::pair<float, int32_t>;  // With its price limit.
  std::atomic<int64_t> all = 0, lost = 0;
  const int threads =
      executor.ThreadsFor(1. * SizeOf(holders) * 4 * kCostPerRow);
  Parts<Loss> parts = executor.InParts<Loss>(
      holders.size(), threads, [&](int64_t p, std::vector<Loss>& losses) {
        int64_t all_here = 0, lost_here = 0;
        for (const auto [key, count, own] : holders[p]) {
          const float repeats = count - 1 - kMostJitter;
          if (repeats <= 0) continue;
          const auto units =
              static_cast<int64_t>(std::min(repeats, kMostRepeats) * kParts);
          all_here += units;
          for (int c = own; c > 0; --c) {
            const float limit = count / Demand(store.columns(c));
            if (limit > price) break;
            const int64_t columns = store.columns(c) - store.columns(c - 1);
            lost_here +=
                losses.emplace_back(limit, units * columns / store.columns(own))
                    .second;
          }
        }
        all += all_here;
        lost += lost_here;
      });
  // One very hot key can make a share stand for too many.
  const double unseen = std::min(all * (1 / share - 1), all_repeats * kParts);
  double allowed = harm * (all + unseen + other_repeats * kParts);
  if (lost <= allowed) return price;
  std::vector<Loss> losses = Join(std::move(parts));
  std::sort(losses.begin(), losses.end());
  auto first_spared = losses.begin();
  while (first_spared + 1 != losses.end() &&
         (allowed -= first_spared->second) >= 0) {
    ++first_spared;
  }
  return std::max(losses[0].first, std::nextafter(first_spared->first, 0.f));
}

}  // namespace bhe
