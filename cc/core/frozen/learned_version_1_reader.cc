// Version 1 of learned codes, whose weights
// tensorflow_bhe/_formats/codes_version_1.py describes.
#include <algorithm>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"
#include "cc/core/base/tile.h"
#include "cc/core/frozen/reader.h"
#include "cc/core/learned/perfect_hash.h"
#include "cc/core/learned/words.h"

namespace bhe {
namespace {

// Slices of equal size may take a few more coordinates than there are columns.
constexpr int64_t kMaxRank = 2 * kMaxFrozenWidth;

// More floats than this would not stay in the nearer caches.
constexpr int64_t kMostWidened = 1 << 19;

constexpr uint64_t kLevelFactors[kMaxLevels] = {
    0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B,
    0xA54FF53A5F1D36F1};

constexpr int64_t HashedCell(uint64_t hash, uint16_t pilot, int64_t cells) {
  return Scale(hash * (pilot * kPilotStep + kPilotStart) >> 32, cells);
}

// What the keys of one chunk read.
struct Choices {
  int32_t rows[kMaxLevels][kMaxChunk];
  int64_t cells[kMaxChunk];
};

class Reader : public FrozenReader {
 public:
  Reader(const FrozenWeights& weights, Storage storage, int64_t width)
      : FrozenReader(width),
        storage_(storage),
        numbered_(weights.Size(0, 0, 1)),
        keys_(weights.Size(1, 0, INT64_MAX)),
        owners_(weights.Size(2)),
        value_bits_(weights.Size(3, 0, 32)),
        rank_(value_bits_ ? width : weights.Size(4, 0, kMaxRank)),
        slices_(weights.Size(5, 0, rank_)),
        slice_rows_(weights.Size(6, slices_ > 0, 256)),
        levels_(std::max<int64_t>(weights.num_sizes() - 8, 0) / 2),
        rows_(weights.Size(7, levels_ > 0, 1 << kMaxCodeBits)),
        direct_(numbered_ && owners_ == keys_ && owners_ > 0),
        tagged_(owners_ > 0 && !direct_) {
    if (levels_ > kMaxLevels || (owners_ == 0 && (slices_ || value_bits_)) ||
        (slices_ && rank_ % slices_ != 0)) {
      Refuse("the sizes of the codes contradict each other", kDamaged);
    }
    for (int level = 0; level < levels_; ++level) {
      first_words_[level + 1] =
          first_words_[level] + weights.Size(8 + 2 * level, 1);
      code_bits_[level] = weights.Size(9 + 2 * level, 1, kMaxCodeBits);
    }
    if (levels_ || tagged_) seed_ = *weights.Get<uint64_t>("seed", 1);
    words_ = weights.Get<uint64_t>("words", first_words_[levels_]);
    codebooks_ = StoredMatrix(weights, "codebooks_", storage, levels_ * rows_,
                              rank_, levels_ * rows_);
    const int64_t cells = tagged_ ? CellsFor(owners_) + 1 : owners_;
    if (tagged_) {
      pilots_ = weights.Get<uint16_t>("pilots", PilotsFor(owners_));
      tags_ = weights.Get("tags", cells - 1, value_bits_ ? 2 : 1);
    }
    if (slices_) {
      codes_ = weights.Get<uint8_t>("codes", cells * slices_);
      const int64_t rows = slices_ * slice_rows_;
      slice_codebooks_ = StoredMatrix(weights, "slice_codebooks_", storage,
                                      rows, rank_ / slices_, rows);
    }
    if (value_bits_ == 8) {
      bytes_ = weights.Get<char>("values", cells * width);
      steps_ = weights.Get<float>("steps", width);
    } else if (value_bits_) {
      values_ = StoredMatrix(weights, "values_", storage, cells, width, cells);
    }
    if (weights.Count("basis") > 0 || rank_ != width)
      basis_ = weights.Get<float>("basis", rank_ * width);
    if (weights.Count("offset") > 0 || basis_ != nullptr || rank_ != width)
      offset_ = weights.Get<float>("offset", width);
  }

  void Check(const TableBatch& batch, std::string_view name) const override {
    FrozenReader::Check(batch, name);
    for (int64_t i = 0; direct_ && i < batch.keys.count; ++i) {
      const int64_t key = batch.keys.values[i];
      if ((key < 0 || key >= owners_) && key != batch.keys.mask) {
        Refuse("ID ", key, " is out of range for \"", name, "\"; use 0 to ",
               owners_ - 1);
      }
    }
  }

  // Widens each row of the codebooks once, so that a key costs only a sum.
  void Prepare(Isa isa, int64_t keys) override {
    const int64_t rows = levels_ * rows_, slice_rows = slices_ * slice_rows_;
    const int64_t width = this->width(), count = rows + slice_rows;
    if (value_bits_ || count == 0 || keys < 2 * count ||
        count * width > kMostWidened || (basis_ == nullptr && slices_ > 0)) {
      return;
    }
    std::vector<float> decoded(std::max(rows, slice_rows_) * rank_);
    const std::vector<float> zeros(width);
    room_.resize((count + 2) * width + kCacheLine);
    float* const to =
        room_.data() +
        (-reinterpret_cast<uintptr_t>(room_.data()) % kCacheLine) /
            sizeof(float);
    const auto widen = [&](const StoredMatrix& matrix, int64_t first,
                           int64_t rows, int64_t rank, int64_t coordinate,
                           float* to) {
      DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
        for (int64_t r = 0; r < rows; ++r) {
          constexpr Storage kStorage = decltype(storage)::value;
          Decode<kStorage>(matrix.row<kStorage>(first + r, first + r), rank,
                           (basis_ ? decoded.data() : to) + r * rank);
        }
      });
      if (basis_ == nullptr) return;
      Widen(isa, decoded.data(), rows, rank, basis_ + coordinate * width,
            zeros.data(), to);
    };
    widen(codebooks_, 0, rows, rank_, 0, to);
    for (int64_t s = 0, columns; s < slices_; ++s) {
      columns = rank_ / slices_;
      widen(slice_codebooks_, s * slice_rows_, slice_rows_, columns,
            s * columns, to + (rows + s * slice_rows_) * width);
    }
    if (offset_ != nullptr) std::copy_n(offset_, width, to + count * width);
    // Most keys own no cell, and all those read the same slices.
    float* const unowned = to + (count + 1) * width;
    std::copy_n(to + count * width, width, unowned);
    for (int64_t s = 0; tagged_ && s < slices_; ++s) {
      const int64_t code = codes_[CellsFor(owners_) * slices_ + s];
      if (code >= slice_rows_) return;
      const float* const row = to + (rows + s * slice_rows_ + code) * width;
      for (int64_t c = 0; c < width; ++c) unowned[c] += row[c];
    }
    widened_ = to;
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    Choices choices;
    Dispatch(isa, [&](auto) BHE_INLINE {
      Choose(batch.keys.values + begin, count, choices);
    });
    if (widened_ != nullptr) return SumWidened(isa, choices, count, to);
    // Coordinates that a basis will widen wait in the first-level cache.
    alignas(kCacheLine) float waiting[kMaxRank];
    const bool widens = basis_ != nullptr || rank_ != width();
    const int64_t step =
        widens ? kMaxRank / std::max<int64_t>(rank_, 1) : count;
    bool sound = true;
    for (int64_t first = 0; first < count; first += step) {
      const int64_t end = std::min(first + step, count);
      float* const vectors = to + first * width();
      DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
        sound &= Sum<decltype(storage)::value>(choices, first, end,
                                               widens ? nullptr : offset_,
                                               widens ? waiting : vectors);
      });
      if (widens)
        Widen(isa, waiting, end - first, rank_, basis_, offset_, vectors);
    }
    return sound;
  }

 private:
  BHE_INLINE void Choose(const int64_t* keys, int64_t count,
                         Choices& choices) const {
    const uint64_t seed = seed_, salt = Salt(seed, 0, 0);
    uint64_t hashes[kMaxChunk];
    for (int64_t i = 0; (tagged_ || !numbered_) && i < count; ++i)
      hashes[i] = Hash(keys[i], salt);
    const int64_t cells = CellsFor(owners_), buckets = PilotsFor(owners_);
    if (tagged_) {
      for (int64_t i = 0; i < count; ++i) {
        const uint16_t pilot = pilots_[Scale(hashes[i] >> 32, buckets)];
        choices.cells[i] = HashedCell(hashes[i], pilot, cells);
      }
      const auto check = [&](auto* tags) BHE_INLINE {
        for (int64_t i = 0; i < count; ++i) {
          const auto tag = tags[choices.cells[i]];
          const int64_t strange = tag != static_cast<decltype(tag)>(hashes[i]);
          choices.cells[i] += (cells - choices.cells[i]) & -strange;
        }
      };
      value_bits_ ? check(static_cast<const uint16_t*>(tags_))
                  : check(static_cast<const uint8_t*>(tags_));
    } else if (direct_) {
      // Only a masked key can be out of range.
      const int64_t last = owners_ - 1;
      for (int64_t i = 0; i < count; ++i)
        choices.cells[i] = std::clamp<int64_t>(keys[i], 0, last);
    }

    for (int64_t i = 0; numbered_ && i < count; ++i) hashes[i] = keys[i] + seed;
    for (int level = 0; level < levels_; ++level) {
      const uint64_t factor = kLevelFactors[level];
      const uint64_t* const words = words_ + first_words_[level];
      const uint32_t num_words = first_words_[level + 1] - first_words_[level];
      const int code_bits = code_bits_[level], rows = rows_;
      uint64_t spots[kMaxChunk], read[kMaxChunk];
      uint32_t salts[kMaxChunk];
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t mixed = hashes[i] * factor;
        spots[i] = (mixed >> 32) * num_words;
        salts[i] = mixed;
      }
      for (int64_t i = 0; i < count; ++i) read[i] = words[spots[i] >> 32];
      int32_t* const chosen = choices.rows[level];
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t window = read[i] >> 4 * Scale(spots[i], kPlacesPerWord);
        chosen[i] =
            level * rows + RowOfWindow(window, salts[i], code_bits, rows);
      }
      // Where every key has a cell, one with the wrong tag is a stranger.
      for (int64_t i = 0; tagged_ && owners_ == keys_ && i < count; ++i)
        chosen[i] = choices.cells[i] == cells ? level * rows : chosen[i];
    }
  }

  // Writes rank_ coordinates for each key from `first` to `end`.
  template <Storage kStorage>
  BHE_INLINE bool Sum(const Choices& choices, int64_t first, int64_t end,
                      const float* offset, float* to) const {
    const int64_t rank = rank_, columns = slices_ ? rank / slices_ : 0;
    const auto floats = [](const float* values) BHE_INLINE {
      return Run{reinterpret_cast<const char*>(values)};
    };
    for (int64_t i = first; i < end; ++i, to += rank) {
      const int64_t cell = owners_ ? choices.cells[i] : 0;
      if (owners_ && i + kKeysAhead < end)
        Prefetch(choices.cells[i + kKeysAhead]);
      if (value_bits_ == 8) {
        Decode<Storage::kUint8>({bytes_ + cell * rank}, rank, to);
        Decode<Storage::kFloat32, Merge::kMultiply>(floats(steps_), rank, to);
      } else if (value_bits_) {
        Decode<kStorage>(values_.row<kStorage>(cell, cell), rank, to);
      } else if (levels_) {
        const int64_t row = choices.rows[0][i];
        Decode<kStorage>(codebooks_.row<kStorage>(row, row), rank, to);
      } else {
        std::fill_n(to, rank, 0.f);
      }
      for (int level = 1; level < levels_; ++level) {
        const int64_t row = choices.rows[level][i];
        Decode<kStorage, Merge::kAdd>(codebooks_.row<kStorage>(row, row), rank,
                                      to);
      }
      for (int64_t slice = 0; slice < slices_; ++slice) {
        const int64_t code = codes_[cell * slices_ + slice];
        if (code >= slice_rows_) return false;
        const int64_t row = slice * slice_rows_ + code;
        Decode<kStorage, Merge::kAdd>(slice_codebooks_.row<kStorage>(row, row),
                                      columns, to + slice * columns);
      }
      if (offset != nullptr)
        Decode<Storage::kFloat32, Merge::kAdd>(floats(offset), rank, to);
    }
    return true;
  }

  BHE_INLINE void Prefetch(int64_t cell) const {
    if (slices_) __builtin_prefetch(codes_ + cell * slices_);
    if (value_bits_ == 8) {
      PrefetchRow(bytes_, cell, rank_);
    } else if (value_bits_) {
      PrefetchRow(values_.data, cell, values_.row_bytes);
    }
  }

  bool SumWidened(Isa isa, const Choices& choices, int64_t count,
                  float* to) const {
    const int64_t width = this->width(), levels = levels_, slices = slices_;
    const int64_t slice_size = slice_rows_ * width;
    const float *const rows = widened_,
                       *const slice_rows = rows + levels * rows_ * width,
                       *const offset = slice_rows + slices * slice_size;
    const uint8_t* const all_codes = codes_;
    const int64_t no_cell = CellsFor(owners_);
    for (int64_t i = 0; slices > 0 && i < count; ++i) {
      const uint8_t* const codes = all_codes + choices.cells[i] * slices;
      __builtin_prefetch(codes);
      // No byte can exceed a codebook of 256 rows.
      if (slice_rows_ < 256 &&
          *std::max_element(codes, codes + slices) >= slice_rows_) {
        return false;
      }
    }
    DispatchTiled<float>(isa, width, [=, &choices](auto tiling) BHE_INLINE {
      for (int64_t i = 0; i < count; ++i) {
        const bool owns = slices > 0 && choices.cells[i] != no_cell;
        tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
          sum.Load(offset + (owns ? 0 : width) + column);
          for (int level = 0; level < levels; ++level)
            sum.Add(rows + choices.rows[level][i] * width + column);
          if (owns) {
            const uint8_t* const codes = all_codes + choices.cells[i] * slices;
            const float* codebook = slice_rows + column;
            for (int64_t s = 0; s < slices; ++s, codebook += slice_size)
              sum.Add(codebook + codes[s] * width);
          }
          sum.Store(to + i * width + column);
        });
      }
    });
    return true;
  }

  // to = offset + from @ basis, for `count` rows of `rank` coordinates.
  void Widen(Isa isa, const float* from, int64_t count, int64_t rank,
             const float* basis, const float* offset, float* to) const {
    const int64_t width = this->width();
    DispatchTiled<float>(isa, width, [=](auto tiling) BHE_INLINE {
      for (int64_t i = 0; i < count; ++i) {
        tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
          auto tile = sum;
          sum.Load(offset + column);
          for (int64_t r = 0; r < rank; ++r) {
            tile.Load(basis + r * width + column);
            tile.Scale(from[i * rank + r]);
            sum.Add(tile);
          }
          sum.Store(to + i * width + column);
        });
      }
    });
  }

  Storage storage_;
  bool numbered_;
  int64_t keys_, owners_, value_bits_, rank_, slices_, slice_rows_, levels_,
      rows_;
  bool direct_, tagged_;
  uint64_t seed_ = 0;
  int64_t first_words_[kMaxLevels + 1] = {};
  int code_bits_[kMaxLevels] = {};
  const uint64_t* words_ = nullptr;
  const uint16_t* pilots_ = nullptr;
  const void* tags_ = nullptr;
  const uint8_t* codes_ = nullptr;
  const char* bytes_ = nullptr;
  const float *steps_ = nullptr, *basis_ = nullptr, *offset_ = nullptr;
  StoredMatrix codebooks_, slice_codebooks_, values_;
  // The rows of the levels, those of the slices, the offset, and that plus the
  // slices of a key with no cell; or null.
  const float* widened_ = nullptr;
  std::vector<float> room_;
};

}  // namespace

std::unique_ptr<FrozenReader> LearnedReader(const FrozenWeights& weights,
                                            Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
