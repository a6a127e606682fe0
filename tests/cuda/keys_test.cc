#include "cc/cuda/keys.h"

#include <algorithm>
#include <random>

#include "cc/core/hashed/codes.h"
#include "tests/cc/check.h"
#include "tests/cuda/device.h"

namespace bhe {
namespace {

using testing::Device;

std::vector<int64_t> RandomKeys(int64_t count) {
  std::vector<int64_t> keys(count);
  std::generate(keys.begin(), keys.end(), std::mt19937_64(count));
  return keys;
}

TEST(GpuHashesEqualTheCores) {
  for (const int64_t count : {0, 1, 2, 255, 513, 1024, 70001}) {
    const std::vector<int64_t> keys = RandomKeys(count);
    std::vector<int64_t> expected(count);
    HashKeys(Executor(Isa::kPortable), keys.data(), count, 9, expected.data());
    for (const bool askew : {false, true}) {
      Device device(askew);
      int64_t* const hashes = device.New<int64_t>(count);
      cuda::HashKeys(device.stream(), device.Put(keys), count, 9, hashes);
      CHECK(device.Get(hashes, count) == expected);
    }
  }
}

TEST(GpuCodesEqualTheCores) {
  for (int length = 1; length <= 64; ++length) {
    for (const int t : {1, 2, 5, 12, 63}) {
      for (const char* strategy : {"succession", "skip"}) {
        if (t >= length && strategy == std::string("skip")) continue;
        const BinaryCode code(length, std::min(t, length), strategy);
        const int64_t count = length * t * 31 % 700;
        const std::vector<int64_t> hashes = RandomKeys(count);
        std::vector<int64_t> expected(count * code.num_blocks());
        ComputeCodes(Executor(Isa::kPortable), code, hashes.data(), count,
                     expected.data());
        Device device(length % 5 == 0);
        int64_t* const indices = device.New<int64_t>(expected.size());
        cuda::ComputeCodes(device.stream(), code, device.Put(hashes), count,
                           indices);
        CHECK(device.Get(indices, expected.size()) == expected);
      }
    }
  }
}

TEST(GpuFindsBadKeysAndBags) {
  SchemeOptions options{"quotient_remainder"};
  options.input_dim = 10;
  options.num_remainders = 3;
  const auto check = [&](int64_t last_key, std::vector<int64_t> splits) {
    std::vector<int64_t> keys(1000, 9);
    keys[7] = -5;  // Masked.
    keys.back() = last_key;
    Device device;
    cuda::CheckKeysAndBags(
        device.stream(), RowScheme(options),
        {device.Put(keys), 1000, nullptr, 0, device.Put(&keys[7], 1)},
        {int64_t(splits.size()) - 1, device.Put(splits)});
  };
  check(0, {0, 0, 3, 1000, 1000});
  CHECK_REFUSES("ID 10 ", check(10, {0, 1000}));
  CHECK_REFUSES("ID -1 ", check(-1, {0, 1000}));
  CHECK_REFUSES("row_splits[2] = 2", check(0, {0, 3, 2, 1000}));
  CHECK_REFUSES("from 0 to 1000", check(0, {1, 1000}));
  CHECK_REFUSES("from 0 to 1000", check(0, {0, 999}));
  CHECK_REFUSES("from 0 to 1000", check(0, {0}));
}

}  // namespace
}  // namespace bhe
