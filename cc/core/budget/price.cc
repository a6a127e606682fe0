#include "cc/core/budget/price.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "cc/core/budget/frozen_size.h"

namespace bhe {

float ClearingPrice(const RowStore& store, int64_t bytes,
                    const std::vector<float>& newcomers) {
  const int top = store.num_size_classes() - 1;
  // For each size class, the price limit of each key that has at least that
  // class: the price at which it gives the class up. They are kept as bits,
  // since floats from 0 up are in the order of theirs.
  std::vector<std::vector<uint32_t>> limits(top + 1);
  const auto add = [&](int own, int64_t count, const auto& count_of) {
    for (int c = 1; c <= own; ++c) {
      const float demand = Demand(store.columns(c));
      const size_t before = limits[c].size();
      limits[c].resize(before + count);
      for (int64_t i = 0; i < count; ++i) {  // A free row's limit is 0.
        const float limit = count_of(i) / demand;
        std::memcpy(&limits[c][before + i], &limit, sizeof(limit));
      }
    }
  };
  store.ForEachCounters([&](int own, const Counters* counters, int64_t count) {
    add(own, count, [&](int64_t i) { return counters[i].freq_acc; });
  });
  add(top, newcomers.size(), [&](int64_t i) { return newcomers[i]; });
  // The price is found a byte at a time. `limits` keeps those that begin as it
  // does, and `above` counts the higher ones.
  std::vector<int64_t> above(top + 1), keys(top + 1);
  const auto fits = [&] {
    for (int c = 1; c <= top; ++c)
      keys[c] = above[c] - (c < top ? above[c + 1] : 0);
    return OwnBytes(store, keys, kFewestBits) <= bytes;
  };
  uint32_t bits = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::vector<std::array<int64_t, 256>> counts(top + 1);
    for (int c = 1; c <= top; ++c) {
      for (const uint32_t limit : limits[c]) ++counts[c][limit >> shift & 255];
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
    for (std::vector<uint32_t>& each : limits) {
      size_t kept = 0;
      for (const uint32_t limit : each) {
        each[kept] = limit;
        kept += (limit >> shift & 255) == digit;
      }
      each.resize(kept);
    }
  }
  float price;
  std::memcpy(&price, &bits, sizeof(price));
  return price;
}

float GentlePrice(const RowStore& store, float price, double harm,
                  double other_repeats) {
  // Sums are in whole parts of an occurrence, so their order changes nothing.
  constexpr float kParts = 16, kMostRepeats = 0x1p26f;
  std::vector<std::pair<float, int32_t>> losses;  // With their price limits.
  int64_t all = 0, lost = 0;
  store.ForEachCounters([&](int own, const Counters* counters, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const float repeats = counters[i].freq_acc - 1 - kMostJitter;
      if (repeats <= 0) continue;
      const auto parts =
          static_cast<int64_t>(std::min(repeats, kMostRepeats) * kParts);
      all += parts;
      for (int c = own; c > 0; --c) {
        const float limit = counters[i].freq_acc / Demand(store.columns(c));
        if (limit > price) break;
        const int64_t columns = store.columns(c) - store.columns(c - 1);
        losses.emplace_back(limit, parts * columns / store.columns(own));
        lost += losses.back().second;
      }
    }
  });
  double allowed = harm * (all + other_repeats * kParts);
  if (lost <= allowed) return price;
  std::sort(losses.begin(), losses.end());
  auto first_spared = losses.begin();
  while (first_spared + 1 != losses.end() &&
         (allowed -= first_spared->second) >= 0) {
    ++first_spared;
  }
  return std::max(losses[0].first, std::nextafter(first_spared->first, 0.f));
}

}  // namespace bhe
