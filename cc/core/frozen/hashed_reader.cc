// A hashed layer whose matrix is in 16 or 8 bits.
#include <algorithm>

#include "cc/core/base/errors.h"
#include "cc/core/frozen/reader.h"

namespace bhe {
namespace {

class Reader : public FrozenReader {
 public:
  Reader(const FrozenWeights& weights, Storage storage, int64_t width,
         const LookupPlan& plan)
      : FrozenReader(width),
        plan_(plan),
        storage_(storage),
        columns_(width / plan.segments()),
        matrix_(weights, "", storage, plan.scheme.num_rows(), columns_,
                plan.scheme.num_rows()) {
    if (width % plan.segments() != 0) {
      Refuse("width = ", width, " cannot be shared among ", plan.segments(),
             " blocks");
    }
  }

  void Check(const TableBatch& batch, std::string_view name) const override {
    FrozenReader::Check(batch, name);
    CheckKeyRange(plan_.scheme, batch.keys);
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    const int blocks = plan_.scheme.num_blocks();
    int64_t rows[kChunkRows];
    for (int64_t done = 0, n; done < count; done += n) {
      n = std::min(ChunkKeys(blocks), count - done);
      ComputeRows(isa, plan_.scheme, batch.keys, begin + done, n, 0, blocks,
                  rows);
      DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
        Fuse<decltype(storage)::value>(rows, n, to + done * width());
      });
    }
    return true;
  }

 private:
  // `rows` is [blocks, count].
  template <Storage kStorage>
  BHE_INLINE void Fuse(const int64_t* rows, int64_t count, float* to) const {
    // Copies, which the compiler knows that no store can change.
    const StoredMatrix matrix = matrix_;
    const int64_t columns = columns_, width = this->width();
    const int blocks = plan_.scheme.num_blocks();
    const Fusion fusion = plan_.fusion;
    const float factor = plan_.fusion_factor<float>();
    for (int64_t i = 0; i < count; ++i, to += width) {
      if (rows[i] == kMaskedRow) continue;
      for (int b = 0; b < blocks; ++b) {
        const int64_t* const row = rows + b * count + i;
        if (i + kKeysAhead < count && row[kKeysAhead] != kMaskedRow)
          __builtin_prefetch(matrix.start(row[kKeysAhead]));
        const Run run = matrix.row<kStorage>(*row, *row);
        if (b == 0 || fusion == Fusion::kConcat) {
          Decode<kStorage>(run, columns, to + b * columns);
        } else if (fusion == Fusion::kProduct) {
          Decode<kStorage, Merge::kMultiply>(run, columns, to);
        } else {
          Decode<kStorage, Merge::kAdd>(run, columns, to);
        }
      }
      for (int64_t c = 0; factor != 1 && c < width; ++c) to[c] *= factor;
    }
  }

  const LookupPlan& plan_;
  Storage storage_;
  int64_t columns_;
  StoredMatrix matrix_;
};

}  // namespace

std::unique_ptr<FrozenReader> HashedReader(const FrozenWeights& weights,
                                           Storage storage, int64_t width,
                                           const LookupPlan& plan) {
  return std::make_unique<Reader>(weights, storage, width, plan);
}

}  // namespace bhe
