// From a key to a hash. Saved weights depend on every bit of this file.
//
//   hash = Fmix64(key + Salt(seed, feature, function))    (all mod 2^64)
//
// For one salt this is a bijection, so distinct keys never share a hash.
#ifndef BHE_CORE_BASE_HASH_H_
#define BHE_CORE_BASE_HASH_H_

#include <cstdint>

#include "cc/core/base/host_device.h"

namespace bhe {

// MurmurHash3's 64-bit finalizer.
BHE_HOST_DEVICE constexpr uint64_t Fmix64(uint64_t x) {
  x = (x ^ (x >> 33)) * 0xFF51AFD7ED558CCDull;
  x = (x ^ (x >> 33)) * 0xC4CEB9FE1A85EC53ull;
  return x ^ (x >> 33);
}

// `function` numbers the hash functions of a multi-hash embedding.
BHE_HOST_DEVICE constexpr uint64_t Salt(uint64_t seed, uint64_t feature,
                                        uint64_t function) {
  const uint64_t mixed_seed = Fmix64(seed + 0x9E3779B97F4A7C15ull);
  return Fmix64(Fmix64(mixed_seed + feature) + function);
}

BHE_HOST_DEVICE constexpr uint64_t Hash(uint64_t key, uint64_t salt) {
  return Fmix64(key + salt);
}

// Maps 32 random bits to [0, count), for a count of at most 2^32.
constexpr int64_t Scale(uint32_t bits, int64_t count) {
  return static_cast<int64_t>(bits * static_cast<uint64_t>(count) >> 32);
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_HASH_H_
