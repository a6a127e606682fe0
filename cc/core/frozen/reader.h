// The fused lookup of a frozen layer. A reader gives the vectors of a few keys,
// and FrozenLookup does the rest: threads, masks and pooling.
#ifndef BHE_CORE_FROZEN_READER_H_
#define BHE_CORE_FROZEN_READER_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "cc/core/base/executor.h"
#include "cc/core/base/table_batch.h"
#include "cc/core/frozen/storage.h"
#include "cc/core/frozen/weights.h"
#include "cc/core/hashed/lookup.h"

namespace bhe {

inline constexpr int64_t kMaxFrozenWidth = 4096;
// How many keys lie between asking for a row and using it.
inline constexpr int64_t kKeysAhead = 12;

class FrozenReader {
 public:
  // Throws unless `width` is from 1 to kMaxFrozenWidth.
  explicit FrozenReader(int64_t width);
  virtual ~FrozenReader() = default;

  int64_t width() const { return width_; }

  // Throws unless Read stays in bounds on this batch.
  virtual void Check(const TableBatch& batch, std::string_view name) const;

  // May do work that pays off over so many keys, at a cost in rounding alone.
  virtual void Prepare(Isa, int64_t /*keys*/) {}

  // The most that one Read takes.
  virtual int64_t most_keys() const { return kMaxChunk; }

  // Fills `to`, which is [count, width()], for the keys from `begin` on. The
  // row of a masked key may be left as it is. Returns false if a weight led
  // outside another.
  virtual bool Read(Isa isa, const TableBatch& batch, int64_t begin,
                    int64_t count, float* to) const = 0;

 private:
  int64_t width_;
};

// cc/ops/frozen_ops.cc lists the weights and the sizes of each kind. These
// throw if any does not fit.
std::unique_ptr<FrozenReader> HashedReader(const FrozenWeights& weights,
                                           Storage storage, int64_t width,
                                           const LookupPlan& plan);
std::unique_ptr<FrozenReader> TableReader(const FrozenWeights& weights,
                                          Storage storage, int64_t width);
std::unique_ptr<FrozenReader> AdaptiveReader(const FrozenWeights& weights,
                                             Storage storage, int64_t width);
std::unique_ptr<FrozenReader> CodesReader(const FrozenWeights& weights,
                                          Storage storage, int64_t width);
// Version 1 of learned codes.
std::unique_ptr<FrozenReader> LearnedReader(const FrozenWeights& weights,
                                            Storage storage, int64_t width);

// Fills `output`, which is [batch.bags.count, reader.width()]. Outside bags, a
// masked key reads `padding`, or zeros if that is null.
void FrozenLookup(const Executor& executor, FrozenReader& reader,
                  const TableBatch& batch, const float* padding, float* output);

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_READER_H_
