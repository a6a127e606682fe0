// Hashes and codes on a GPU, as in cc/core/hashed/codes.h. Every pointer in
// cc/cuda is to device memory, and work is only queued unless its comment says
// it waits.
#ifndef BHE_CUDA_KEYS_H_
#define BHE_CUDA_KEYS_H_

#include <cstdint>

#include "cc/core/base/pooling.h"
#include "cc/core/hashed/binary_code.h"
#include "cc/core/hashed/row_scheme.h"
#include "cc/cuda/stream.h"

namespace bhe::cuda {

// As bhe::Keys. The mask stays on the device, since fetching it would wait.
struct Keys {
  BHE_HOST_DEVICE bool masked(int64_t i) const {
    return mask != nullptr && values[i] == *mask;
  }

  // Calls `use(block, row)` for each block of key i. A key that is masked or
  // out of range gets kMaskedRow.
  template <typename Use>
  BHE_HOST_DEVICE void ForEachRow(const RowScheme& scheme, int64_t i,
                                  Use use) const {
    const uint64_t key = values[i];
    const bool reads = key <= scheme.max_key() && !masked(i);
    const int32_t feature =
        features != nullptr ? features[i % feature_period] : 0;
    scheme.ForEachRow(key, feature, [&](int block, int64_t row) {
      use(block, reads ? row : +kMaskedRow);
    });
  }

  const int64_t* values = nullptr;
  int64_t count = 0;
  const int32_t* features = nullptr;
  int64_t feature_period = 0;
  const int64_t* mask = nullptr;
};

void HashKeys(const Stream& stream, const int64_t* keys, int64_t count,
              uint64_t salt, int64_t* hashes);

void ComputeCodes(const Stream& stream, const BinaryCode& code,
                  const int64_t* hashes, int64_t count, int64_t* indices);

// Throws as CheckBags and CheckKeyRange do. It waits, unless the scheme takes
// every key and the bags have no splits.
void CheckKeysAndBags(const Stream& stream, const RowScheme& scheme,
                      const Keys& keys, const Bags& bags);

}  // namespace bhe::cuda

#endif  // BHE_CUDA_KEYS_H_
