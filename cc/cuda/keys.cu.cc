#include "cc/cuda/keys.h"

#include <vector>

#include "cc/core/base/hash.h"
#include "cc/core/hashed/codes.h"
#include "cc/cuda/grid.h"
#include "cc/cuda/packs.h"

namespace bhe::cuda {
namespace {

template <int kSize>
struct HashPack {
  BHE_DEVICE void operator()(int64_t pack) const {
    auto x = Load<kSize>(keys + pack * kSize);
    BHE_UNROLL
    for (int64_t& value : x.values) value = Hash(value, salt);
    Store(hashes + pack * kSize, x);
  }

  const int64_t* keys;
  uint64_t salt;
  int64_t* hashes;
};

// A tile is a run of hashes. Its threads write adjacent packs of indices.
template <int kSize>
struct CodeKernel {
  struct Shared {
    uint64_t hashes[kThreads];
    BinaryCode::Block bits[kMaxBlocks];
  };

  BHE_DEVICE void operator()(const Team<Shared>& team, int64_t tile) const {
    const int64_t first = tile * kThreads;
    const int size = Min(kThreads, count - first), blocks = code.num_blocks();
    team.Each([=](int thread, Shared& shared) {
      if (thread < size) shared.hashes[thread] = hashes[first + thread];
      if (thread < blocks) shared.bits[thread] = code.block(thread);
    });
    team.Each([=](int thread, Shared& shared) {
      for (int at = thread * kSize; at < size * blocks;
           at += kThreads * kSize) {
        const uint64_t hash = shared.hashes[at / blocks];
        Pack<int64_t, kSize> pack;
        BHE_UNROLL
        for (int j = 0; j < kSize; ++j) {
          const BinaryCode::Block bits = shared.bits[at % blocks + j];
          pack.values[j] = code.skips() ? code.Index<true>(hash, bits)
                                        : code.Index<false>(hash, bits);
        }
        Store(indices + first * blocks + at, pack);
      }
    });
  }

  BinaryCode code;
  const int64_t* hashes;
  int64_t count;
  int64_t* indices;
};

struct FindFault {
  BHE_DEVICE void operator()(int64_t i) const {
    if (i < keys.count && !keys.masked(i)) {
      if (static_cast<uint64_t>(keys.values[i]) > max_key) AtomicMax(fault, 1);
    }
    if (bags.splits == nullptr || i > bags.count) return;
    const int64_t split = bags.splits[i];
    if ((i == 0 ? split != 0 : split < bags.splits[i - 1]) ||
        (i == bags.count && split != keys.count)) {
      AtomicMax(fault, 1);
    }
  }

  uint64_t max_key;
  Keys keys;
  Bags bags;
  int32_t* fault;
};

std::vector<int64_t> OnHost(const Stream& stream, const int64_t* values,
                            int64_t count) {
  std::vector<int64_t> copy(count);
  stream.Copy(copy.data(), values, count * sizeof(int64_t));
  stream.Wait();
  return copy;
}

}  // namespace

void HashKeys(const Stream& stream, const int64_t* keys, int64_t count,
              uint64_t salt, int64_t* hashes) {
  const int64_t paired = Aligned(keys) && Aligned(hashes) ? count / 2 * 2 : 0;
  ForEach(stream, paired / 2, HashPack<2>{keys, salt, hashes});
  ForEach(stream, count - paired,
          HashPack<1>{keys + paired, salt, hashes + paired});
}

void ComputeCodes(const Stream& stream, const BinaryCode& code,
                  const int64_t* hashes, int64_t count, int64_t* indices) {
  WithPackSize<int64_t>(code.num_blocks(), {indices}, [&](auto size) {
    Launch(stream, CeilDiv(count, kThreads),
           CodeKernel<decltype(size)::value>{code, hashes, count, indices});
  });
}

void CheckKeysAndBags(const Stream& stream, const RowScheme& scheme,
                      const Keys& keys, const Bags& bags) {
  const int64_t num_keys = scheme.max_key() != ~uint64_t{0} ? keys.count : 0;
  const int64_t num_splits = bags.splits != nullptr ? bags.count + 1 : 0;
  if (num_keys == 0 && num_splits == 0) return;
  int32_t* const fault = stream.ZeroedScratch<int32_t>(1);
  ForEach(stream, Max(num_keys, num_splits),
          FindFault{scheme.max_key(), keys, bags, fault});
  if (stream.Fetch(fault) == 0) return;

  // The core finds the fault again, to put it in the same words.
  if (num_splits > 0) {
    CheckBags({bags.count, OnHost(stream, bags.splits, num_splits).data()},
              keys.count);
  }
  const std::vector<int64_t> values = OnHost(stream, keys.values, keys.count);
  bhe::Keys on_host;
  on_host.values = values.data();
  on_host.count = keys.count;
  if (keys.mask != nullptr) on_host.mask = stream.Fetch(keys.mask);
  CheckKeyRange(scheme, on_host);
}

}  // namespace bhe::cuda
