#include "cc/core/blocks/tally.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cc/core/base/bit_cast.h"
#include "cc/core/base/hash.h"

namespace bhe {

uint64_t& Tally::Bin::EntryOf(uint32_t bits) {
  const uint32_t name = (bits & 0xFFFF) + 1;
  size_t at = Scale(name * 0x9E3779B9u, entries.size());
  while (entries[at] != 0 && entries[at] % kOne != name) {
    if (++at == entries.size()) at = 0;
  }
  return entries[at];
}

// Drops the entries whose count has fallen to 0.
void Tally::Bin::Rebuild() {
  const auto counts = [](uint64_t entry) { return CountOf(entry) != 0; };
  const int64_t kept = std::count_if(entries.begin(), entries.end(), counts);
  const std::vector<uint64_t> old =
      std::exchange(entries, std::vector<uint64_t>(8 + 4 * kept));
  for (const uint64_t entry : old) {
    if (counts(entry)) EntryOf(entry % kOne - 1) = entry;
  }
  used = kept;
}

void Tally::Add(float value, int64_t count) {
  const uint32_t bits = BitCast<uint32_t>(value);
  auto& bins = bins_[bits >> 23];
  if (bins == nullptr) bins = std::make_unique<std::array<Bin, 128>>();
  Bin& bin = (*bins)[bits >> 16 & 127];
  used_ -= bin.used;
  if (2 * bin.used >= static_cast<int64_t>(bin.entries.size())) bin.Rebuild();
  uint64_t& entry = bin.EntryOf(bits);
  if (entry == 0) {
    entry = (bits & 0xFFFF) + 1;
    ++bin.used;
  }
  used_ += bin.used;
  entry += count * kOne;
  bin.size += count;
  size_ += count;
}

void Tally::Drain(double share,
                  const std::function<void(float, int64_t)>& take) {
  for (const double left = used_ * (1 - share); used_ > left; ++drained_) {
    if (bins_[drained_ / 128] == nullptr) continue;
    const Bin bin = std::exchange((*bins_[drained_ / 128])[drained_ % 128], {});
    used_ -= bin.used;
    size_ -= bin.size;
    for (const uint64_t entry : bin.entries) {
      const uint32_t bits = drained_ << 16 | (entry % kOne - 1);
      if (CountOf(entry) != 0) take(BitCast<float>(bits), CountOf(entry));
    }
  }
}

float Tally::Largest(int64_t place) const {
  for (uint32_t upper = 256 * 128 - 1;; --upper) {
    if (bins_[upper / 128] == nullptr) {
      upper -= 127;
      continue;
    }
    const Bin& bin = (*bins_[upper / 128])[upper % 128];
    if (place > bin.size) {
      place -= bin.size;
      continue;
    }
    std::vector<uint64_t> entries;
    std::copy_if(bin.entries.begin(), bin.entries.end(),
                 std::back_inserter(entries),
                 [](uint64_t entry) { return CountOf(entry) != 0; });
    std::sort(entries.begin(), entries.end(),
              [](uint64_t a, uint64_t b) { return a % kOne > b % kOne; });
    for (const uint64_t entry : entries) {
      if ((place -= CountOf(entry)) <= 0)
        return BitCast<float, uint32_t>(upper << 16 | (entry % kOne - 1));
    }
  }
}

}  // namespace bhe
