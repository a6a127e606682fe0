// A dynamic table. Its keys are numbered from the widest to the narrowest, and
// their blocks follow in that order, so a key's number tells where they lie.
#include <algorithm>

#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"
#include "cc/core/frozen/exact_index.h"
#include "cc/core/frozen/reader.h"
#include "cc/core/table/initial_values.h"

namespace bhe {
namespace {

// The keys of one chunk.
struct Found {
  int32_t numbers[kMaxChunk], first_rows[kMaxChunk], blocks[kMaxChunk];
};

class Reader : public FrozenReader {
 public:
  Reader(const FrozenWeights& weights, Storage storage, int64_t width)
      : FrozenReader(width),
        storage_(storage),
        keys_(weights.Size(0, 0, kMaxKeys)),
        num_blocks_(weights.Size(1, 1, width)),
        block_dim_(width / num_blocks_),
        initial_columns_(weights.Size(3, 0, num_blocks_) * block_dim_),
        header_(weights.Get<int64_t>("header", 2 + num_blocks_)),
        pilots_(weights.Get<int16_t>("pilots", PilotsFor(keys_))),
        entries_(weights.Get<uint64_t>("entries", CellsFor(keys_))),
        initial_(
            weights.Get<float>("initial", kInitialRows * initial_columns_)),
        matrix_(weights, "block_", storage, weights.Size(2), block_dim_,
                keys_ + 1) {
    int64_t before = keys_, rows = 0;
    for (int64_t b = 0; b < num_blocks_; before = having(b++)) {
      if (having(b) < 0 || having(b) > before) {
        Refuse(having(b), " keys cannot have block ", b, ", if ", before,
               " have those before it", kDamaged);
      }
      rows += having(b);
    }
    if (rows > weights.Size(2)) {
      Refuse("the keys have ", rows, " blocks, but ", weights.Size(2),
             " are stored", kDamaged);
    }
  }

  void Check(const TableBatch& batch, std::string_view name) const override {
    CheckBatch(batch, num_blocks_, name);
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    Found found;
    Dispatch(isa, [&](auto) BHE_INLINE {
      Find(batch.keys.values + begin, count, found);
    });
    DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
      Write<decltype(storage)::value>(batch, begin, count, found, to);
    });
    return true;
  }

 private:
  static constexpr int64_t kMaxKeys = INT32_MAX / 33 * 32;

  // How many keys have this block.
  BHE_INLINE int64_t having(int64_t block) const { return header_[2 + block]; }

  // Each step is a loop of its own, so that its misses of the cache overlap.
  BHE_INLINE void Find(const int64_t* keys, int64_t count, Found& found) const {
    const uint64_t salt = header_[0], last = keys_;
    const int64_t buckets = PilotsFor(keys_), cells = CellsFor(keys_);
    const Divisor divisor(cells);
    uint64_t bases[kMaxChunk];
    int64_t places[kMaxChunk];
    int16_t pilots[kMaxChunk];
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t hash = (keys[i] + salt) * salt;
      places[i] = divisor.Remainder(hash);
      bases[i] = hash - places[i];
      pilots[i] = pilots_[BucketOfBase(bases[i], buckets)];
    }
    for (int64_t i = 0; i < count; ++i)
      places[i] = CellOfBase(bases[i], places[i], pilots[i], cells);
    for (int64_t i = 0; i < count; ++i)
      __builtin_prefetch(entries_ + places[i]);
    for (int64_t i = 0; i < count; ++i) {
      found.numbers[i] = std::min(entries_[places[i]] - bases[i], last);
      found.first_rows[i] = found.blocks[i] = 0;
    }
    for (int64_t b = 0; b < num_blocks_; ++b) {
      const int32_t limit = having(b);
      for (int64_t i = 0; i < count; ++i) {
        found.first_rows[i] += std::min(found.numbers[i], limit);
        found.blocks[i] += found.numbers[i] < limit;
      }
    }
  }

  template <Storage kStorage>
  BHE_INLINE void Write(const TableBatch batch, int64_t begin, int64_t count,
                        const Found& found, float* to) const {
    // Copies, which the compiler knows that no store can change.
    const StoredMatrix matrix = matrix_;
    const int64_t width = this->width(), block_dim = block_dim_;
    const auto prefetch = [&](int64_t i) BHE_INLINE {
      const char* const start = matrix.start(found.first_rows[i]);
      const int64_t bytes =
          std::min<int64_t>(found.blocks[i] * matrix.row_bytes, 2 * kCacheLine);
      __builtin_prefetch(start);
      __builtin_prefetch(start + std::max<int64_t>(bytes - 1, 0));
      if (kStorage == Storage::kInt8)
        __builtin_prefetch(matrix.steps + found.numbers[i]);
    };
    for (int64_t i = 0; i < std::min(2 * kKeysAhead, count); ++i) prefetch(i);
    for (int64_t i = 0; i < count; ++i, to += width) {
      if (i + 2 * kKeysAhead < count) prefetch(i + 2 * kKeysAhead);
      const int64_t key = batch.keys.values[begin + i];
      if (key == batch.keys.mask) continue;
      const int64_t wanted =
          batch.blocknums ? batch.blocks_at(begin + i) * block_dim : width;
      int64_t filled = std::min(found.blocks[i] * block_dim, wanted);
      Decode<kStorage>(
          matrix.row<kStorage>(found.first_rows[i], found.numbers[i]), filled,
          to);
      if (filled == width) continue;
      if (const int64_t end = std::min(wanted, initial_columns_);
          filled < end) {
        ReadInitial(initial_, initial_columns_, Hash(key, header_[1]), filled,
                    end, to);
        filled = end;
      }
      Decode<Storage::kFloat32>({reinterpret_cast<const char*>(kZeros)},
                                width - filled, to + filled);
    }
  }

  static constexpr float kZeros[kMaxFrozenWidth] = {};

  Storage storage_;
  int64_t keys_, num_blocks_, block_dim_, initial_columns_;
  const int64_t* header_;
  const int16_t* pilots_;
  const uint64_t* entries_;
  const float* initial_;
  StoredMatrix matrix_;
};

}  // namespace

std::unique_ptr<FrozenReader> TableReader(const FrozenWeights& weights,
                                          Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
