// An adaptive layer: shared rows, and a filter of keys for each width.
// tensorflow_bhe/_readers/packed_adaptive_layout.py says where each lies in the
// weights.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/frozen/reader.h"

namespace bhe {
namespace {

// The wide rows, the narrow rows, or the own rows of one width.
struct Part {
  template <Storage kStorage>
  BHE_INLINE Run row(int64_t number) const {
    if constexpr (kStorage != Storage::kUint4)
      return {data + number * width * SizeOf(kStorage), step, offset};
    return {data + (number >> 1) * width, step, offset,
            static_cast<int>(number & 1) * 4};
  }

  int64_t rows = 0, width = 1;
  const char* data = nullptr;
  float step = 1, offset = 0;
  // Of own rows.
  const char* tags = nullptr;
  int tag_bits = 0;
  uint16_t salt = 0;
};

constexpr size_t kMaxParts = 64;

// The keys of one chunk.
struct Found {
  uint64_t hashes[kMaxChunk];
  // Their positions, by part from the last, and then those that own no row.
  int32_t keys[kMaxChunk + 1];
  int64_t cells[kMaxChunk + 1];  // Of `keys`.
  int64_t count = 0;             // Of `keys`, so far.
  int64_t ends[kMaxParts];       // Of each part's keys.
};

// A word whose lowest set bit is the top one of the first cell of `bucket` that
// has `tag`, with kLane bits for each cell; or 0.
template <typename Tag>
inline constexpr int kLane = sizeof(Tag) == 1 ? 8 : 16;
template <typename Tag>
BHE_INLINE inline uint64_t Matches(const char* tags, int64_t bucket,
                                   uint32_t tag) {
  tags += bucket * kCellsPerBucket * sizeof(Tag);
  uint64_t word = 0;
  if constexpr (sizeof(Tag) == 4) {
    uint32_t cells[kCellsPerBucket];
    std::memcpy(cells, tags, sizeof(cells));
    for (int c = 0; c < kCellsPerBucket; ++c)
      word |= uint64_t{cells[c] == tag} << (16 * c + 15);
    return word;
  } else {
    // The first cell that is zero after the XOR is the first to borrow.
    constexpr uint64_t kOnes = sizeof(Tag) == 1 ? 0x01010101 : 0x1000100010001;
    std::memcpy(&word, tags, kCellsPerBucket * sizeof(Tag));
    word ^= tag * kOnes;
    return (word - kOnes) & ~word & kOnes << (kLane<Tag> - 1);
  }
}

// Looks for the keys at the `count` positions in `open`, whose hashes under the
// part's salt are `mixed`. Leaves in both those that `part` lacks, and returns
// how many they are.
template <typename Tag>
BHE_INLINE inline int64_t Search(const Part& part, int32_t* open,
                                 uint64_t* mixed, int64_t count, Found& found) {
  const int64_t buckets = part.rows / kCellsPerBucket;
  const char* const stored = part.tags;
  uint32_t firsts[kMaxChunk], seconds[kMaxChunk], tags[kMaxChunk];
  for (int64_t k = 0; k < count; ++k) {
    tags[k] = TagOf(mixed[k], 8 * sizeof(Tag));
    firsts[k] = Scale(mixed[k] >> 32, buckets);
    seconds[k] = OtherBucket(firsts[k], tags[k], buckets);
  }
  // No branch here depends on a key, since none could be foretold.
  int32_t hits[kMaxChunk + 1];
  uint64_t flags[kMaxChunk];
  int32_t* const keys = found.keys + found.count;
  int64_t left = 0;
  for (int64_t k = 0; k < count; ++k) {
    flags[k] = Matches<Tag>(stored, firsts[k], tags[k]) >> 1 |
               Matches<Tag>(stored, seconds[k], tags[k]);
    hits[k - left] = k;
    keys[k - left] = open[left] = open[k];
    mixed[left] = mixed[k];
    left += flags[k] == 0;
  }
  int64_t* const cells = found.cells + found.count;
  for (int64_t hit = 0; hit < count - left; ++hit) {
    const int32_t k = hits[hit], bit = __builtin_ctzll(flags[k]);
    const uint32_t* const chosen = bit % 2 ? seconds : firsts;
    cells[hit] = chosen[k] * kCellsPerBucket + bit / kLane<Tag>;
  }
  found.count += count - left;
  return left;
}

class Reader : public FrozenReader {
 public:
  Reader(const FrozenWeights& weights, Storage storage, int64_t width)
      : FrozenReader(width), storage_(storage) {
    if (storage == Storage::kBfloat16 || storage == Storage::kInt8)
      Refuse("an adaptive layer is not stored in bfloat16 or int8");
    const int bits = storage == Storage::kUint4 ? 4 : 8 * SizeOf(storage);
    parts_.push_back({weights.Size(0, 1, 256) * kWideCodebooks, width});
    parts_.push_back({weights.Size(1) * kNarrowCodebooks, 1});
    const int64_t pairs_end = weights.num_sizes() / 2 * 2,
                  rows = weights.Size(1);
    if (rows > 0) {
      narrow_map_ = {
          rows, pairs_end == weights.num_sizes()
                    ? rows
                    : weights.Size(pairs_end, rows, NarrowMap::kMaxPlaces)};
    }
    for (int64_t at = 2; at < pairs_end; at += 2) {
      parts_.push_back({weights.Size(at + 1, 1) * kCellsPerBucket,
                        weights.Size(at, 1, width)});
      parts_.back().tag_bits = TagBits(bits, parts_.back().width);
    }
    if (parts_.size() > kMaxParts)
      Refuse("there are too many widths", kDamaged);
    if (bits == 4 && narrow().rows % 2 != 0)
      Refuse("narrow rows of 4 bits come in pairs", kDamaged);

    const int64_t filters = parts_.size() - kShared;
    const int64_t scales = bits > 8 ? 0 : parts_.size() - (narrow().rows == 0);
    const auto* const header =
        weights.Get<int16_t>("header", 4 + filters + 4 * scales);
    for (int k = 0; k < 4; ++k)
      salt_ += static_cast<uint64_t>(header[k]) << 16 * k;
    for (size_t p = kShared; p < parts_.size(); ++p)
      parts_[p].salt = header[4 + p - kShared];

    // Gives the parts that have a `count` their shares of one weight.
    const auto share = [&](const char* name, int64_t bytes,
                           const char* Part::* field, const auto& count) {
      int64_t total = 0;
      for (const Part& part : parts_) total += count(part);
      auto* next = static_cast<const char*>(weights.Get(name, total, bytes));
      for (Part& part : parts_) {
        if (count(part) > 0) part.*field = next;
        next += count(part) * bytes;
      }
    };
    const int64_t block = std::gcd(width, kBlockColumns);
    for (const bool whole : {true, false}) {
      share(whole ? "blocks" : "singles", SizeOf(storage), &Part::data,
            [&](const Part& part) {
              const bool in_blocks =
                  &part != &narrow() && part.width % block == 0;
              return (in_blocks == whole) * part.width *
                     (bits == 4 ? part.rows / 2 : part.rows);
            });
    }
    for (const int tag_bits : {8, TagBits(bits, 2)}) {
      share(tag_bits == 8 ? "short_tags" : "tags", tag_bits / 8, &Part::tags,
            [&](const Part& part) {
              return part.tag_bits == tag_bits ? part.rows : 0;
            });
    }
    const int16_t* scale = header + 4 + filters;
    for (Part& part : parts_) {
      if (scales == 0 || part.rows == 0) continue;
      std::memcpy(&part.offset, scale, sizeof(float));
      std::memcpy(&part.step, scale + 2, sizeof(float));
      scale += 4;
    }
  }

  void Prepare(Isa, int64_t keys) override {
    const Part& wide = parts_[0];
    if (keys < wide.rows || storage_ == Storage::kFloat32) return;
    decoded_.resize(wide.rows * wide.width);
    WithValues([&](auto storage) {
      for (int64_t r = 0; r < wide.rows; ++r) {
        constexpr Storage kStorage = decltype(storage)::value;
        Decode<kStorage>(wide.row<kStorage>(r), wide.width,
                         decoded_.data() + r * wide.width);
      }
    });
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    Found found;
    Dispatch(isa, [&](auto) BHE_INLINE {
      Find(batch.keys.values + begin, count, found);
    });
    Dispatch<false>(isa, [&](auto) BHE_INLINE {
      WithValues([&](auto storage) BHE_INLINE {
        constexpr Storage kStorage = decltype(storage)::value;
        Part wide = parts_[0];
        if (decoded_.empty()) {
          WriteShared<kStorage>(wide, found, count, to);
        } else {
          wide.data = reinterpret_cast<const char*>(decoded_.data());
          WriteShared<Storage::kFloat32>(wide, found, count, to);
        }
        WriteOwn<kStorage>(found, count, to);
      });
    });
    return true;
  }

 private:
  // The first parts are the wide rows and the narrow ones.
  static constexpr size_t kShared = 2;
  const Part& narrow() const { return parts_[1]; }

  template <typename Body>
  BHE_INLINE void WithValues(const Body& body) const {
    WithStorage<Storage::kFloat32, Storage::kFloat16, Storage::kUint8,
                Storage::kUint4>(storage_, body);
  }

  // The widest go first: they are asked for most, and a false match among the
  // narrow keys then spoils none of them.
  BHE_INLINE void Find(const int64_t* keys, int64_t count, Found& found) const {
    int32_t open[kMaxChunk];
    uint64_t mixed[kMaxChunk];
    const uint64_t salt = salt_;
    for (int64_t i = 0; i < count; ++i) {
      found.hashes[i] = Hash(keys[i], salt);
      open[i] = i;
    }
    for (size_t p = parts_.size(); p-- > kShared;) {
      const Part& part = parts_[p];
      // Nearly all filters have the same salt.
      if (p + 1 == parts_.size() || part.salt != parts_[p + 1].salt) {
        for (int64_t k = 0; k < count; ++k)
          mixed[k] = Hash(found.hashes[open[k]], part.salt);
      }
      count = part.tag_bits == 8
                  ? Search<uint8_t>(part, open, mixed, count, found)
              : part.tag_bits == 16
                  ? Search<uint16_t>(part, open, mixed, count, found)
                  : Search<uint32_t>(part, open, mixed, count, found);
      found.ends[p] = found.count;
    }
    std::copy_n(open, count, found.keys + found.count);
  }

  template <Storage kStorage>
  BHE_INLINE static void WriteShared(const Part wide, const Found& found,
                                     int64_t count, float* to) {
    const int64_t rows = wide.rows / kWideCodebooks;
    for (int64_t i = 0; i < count; ++i, to += wide.width) {
      const uint64_t hash = found.hashes[i];
      Decode<kStorage>(wide.row<kStorage>(WideRowOf(hash, 0, rows)), wide.width,
                       to);
      Decode<kStorage, Merge::kAdd>(
          wide.row<kStorage>(WideRowOf(hash, 1, rows)), wide.width, to);
    }
  }

  // A part at a time, so that the loop over columns is the same for each key.
  template <Storage kStorage>
  BHE_INLINE void WriteOwn(const Found& found, int64_t count, float* to) const {
    const int64_t width = this->width();
    int64_t k = 0;
    for (size_t p = parts_.size(); p-- > kShared;) {
      const Part part = parts_[p];
      for (int64_t ahead = k; ahead < found.ends[p]; ++ahead)
        __builtin_prefetch(part.row<kStorage>(found.cells[ahead]).data);
      for (; k < found.ends[p]; ++k) {
        Decode<kStorage>(part.row<kStorage>(found.cells[k]), part.width,
                         to + found.keys[k] * width);
      }
    }
    const Part narrow = this->narrow();
    const NarrowMap map = narrow_map_;
    for (; narrow.rows > 0 && k < count; ++k) {
      const int32_t i = found.keys[k];
      for (int c = 0; c < kNarrowCodebooks; ++c) {
        const int64_t row = map.RowOf(found.hashes[i], c);
        Decode<kStorage, Merge::kAdd>(narrow.row<kStorage>(row), 1,
                                      to + i * width);
      }
    }
  }

  Storage storage_;
  uint64_t salt_ = 0;
  std::vector<Part> parts_;
  NarrowMap narrow_map_;
  std::vector<float> decoded_;  // The wide rows, for a large batch.
};

}  // namespace

std::unique_ptr<FrozenReader> AdaptiveReader(const FrozenWeights& weights,
                                             Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
