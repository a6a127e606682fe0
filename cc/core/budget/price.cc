#include "cc/core/budget/price.h"

#include <array>
#include <cstring>
#include <vector>

#include "cc/core/budget/frozen_size.h"

namespace bhe {

float ClearingPrice(const RowStore& store, int64_t bytes) {
  const int top = store.num_size_classes() - 1;
  // For each size class, the price limit of each key that has at least that
  // class: the price at which it gives the class up. They are kept as bits,
  // since floats from 0 up are in the order of theirs.
  std::vector<std::vector<uint32_t>> limits(top + 1);
  store.ForEachCounters([&](int own, const Counters* counters, int64_t count) {
    for (int c = 1; c <= own; ++c) {
      const float demand = Demand(store.columns(c));
      const size_t before = limits[c].size();
      limits[c].resize(before + count);
      for (int64_t i = 0; i < count; ++i) {  // A free row's limit is 0.
        const float limit = counters[i].freq_acc / demand;
        std::memcpy(&limits[c][before + i], &limit, sizeof(limit));
      }
    }
  });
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

}  // namespace bhe
