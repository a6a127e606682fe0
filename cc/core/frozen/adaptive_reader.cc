// An adaptive layer: shared rows, and a filter of keys for each width.
// tensorflow_bhe/_frozen/adaptive_layout.py says where each lies in the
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

// The keys of one chunk.
struct Found {
  uint64_t hashes[kMaxChunk];
  const Part* owners[kMaxChunk];  // Null for a key with no row of its own.
  int64_t cells[kMaxChunk];
};

// Looks for the keys at the `count` positions in `open`. Leaves there those
// that `part` lacks, and returns how many they are.
template <typename Tag>
BHE_INLINE inline int64_t Search(const Part& part, int32_t* open, int64_t count,
                                 Found& found) {
  using Bucket = typename internal::VectorOf<Tag, kCellsPerBucket>::Type;
  const int64_t buckets = part.rows / kCellsPerBucket;
  const uint64_t salt = part.salt;
  uint64_t hashes[kMaxChunk];
  uint32_t firsts[kMaxChunk], seconds[kMaxChunk], tags[kMaxChunk];
  for (int64_t k = 0; k < count; ++k) hashes[k] = found.hashes[open[k]];
  for (int64_t k = 0; k < count; ++k) {
    const uint64_t bits = Hash(hashes[k], salt);
    tags[k] = TagOf(bits, 8 * sizeof(Tag));
    firsts[k] = Scale(bits >> 32, buckets);
    seconds[k] = OtherBucket(firsts[k], tags[k], buckets);
  }
  // A bit for each cell of a bucket that has the tag.
  const auto matches = [&](int64_t bucket, uint32_t tag) BHE_INLINE {
    const char* const cells = part.tags + bucket * sizeof(Bucket);
    int bits = 0;
    for (int c = 0; c < kCellsPerBucket; ++c) {
      Tag stored;
      std::memcpy(&stored, cells + c * sizeof(Tag), sizeof(Tag));
      bits |= (stored == tag) << c;
    }
    return bits;
  };
  int64_t left = 0;
  // No branch here depends on a key, since none could be foretold.
  for (int64_t k = 0; k < count; ++k) {
    const int bits = matches(firsts[k], tags[k]) | matches(seconds[k], tags[k])
                                                       << kCellsPerBucket;
    const int place = __builtin_ctz(bits | 1 << 2 * kCellsPerBucket);
    const int64_t bucket = place & kCellsPerBucket ? seconds[k] : firsts[k];
    const int32_t i = open[k];
    found.cells[i] = bucket * kCellsPerBucket + place % kCellsPerBucket;
    found.owners[i] = &part;
    open[left] = i;
    left += bits == 0;
  }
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
    for (int64_t at = 2; at < weights.num_sizes(); at += 2) {
      parts_.push_back({weights.Size(at + 1, 1) * kCellsPerBucket,
                        weights.Size(at, 1, width)});
      parts_.back().tag_bits = TagBits(bits, parts_.back().width);
    }
    if (parts_.size() > 64) Refuse("there are too many widths", kDamaged);
    if (bits == 4 && narrow().rows % 2 != 0)
      Refuse("narrow rows of 4 bits come in pairs", kDamaged);

    const auto* const header =
        weights.Get<int16_t>("header", 4 + parts_.size() - kShared);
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
    if (bits > 8) return;
    const auto* scale = weights.Get<float>(
        "scales", 2 * (parts_.size() - (narrow().rows == 0)));
    for (Part& part : parts_) {
      if (part.rows > 0) part.offset = *scale++, part.step = *scale++;
    }
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    Found found;
    Dispatch(isa, [&](auto) BHE_INLINE {
      Find(batch.keys.values + begin, count, found);
    });
    Dispatch<false>(isa, [&](auto) BHE_INLINE {
      WithStorage<Storage::kFloat32, Storage::kFloat16, Storage::kUint8,
                  Storage::kUint4>(storage_, [&](auto storage) BHE_INLINE {
        Write<decltype(storage)::value>(found, count, to);
      });
    });
    return true;
  }

 private:
  // The first parts are the wide rows and the narrow ones.
  static constexpr size_t kShared = 2;
  const Part& narrow() const { return parts_[1]; }

  // The widest go first: they are asked for most, and a false match among the
  // narrow keys then spoils none of them.
  BHE_INLINE void Find(const int64_t* keys, int64_t count, Found& found) const {
    int32_t open[kMaxChunk];
    const uint64_t salt = salt_;
    for (int64_t i = 0; i < count; ++i) {
      found.hashes[i] = Hash(keys[i], salt);
      open[i] = i;
    }
    for (size_t p = parts_.size(); p-- > kShared && count > 0;) {
      const Part& part = parts_[p];
      count = part.tag_bits == 8 ? Search<uint8_t>(part, open, count, found)
              : part.tag_bits == 16
                  ? Search<uint16_t>(part, open, count, found)
                  : Search<uint32_t>(part, open, count, found);
    }
    for (int64_t k = 0; k < count; ++k) found.owners[open[k]] = nullptr;
  }

  template <Storage kStorage>
  BHE_INLINE void Write(const Found& found, int64_t count, float* to) const {
    const Part wide = parts_[0], narrow = this->narrow();
    for (int64_t i = 0; i < count; ++i, to += wide.width) {
      const Part* const own = found.owners[i];
      const uint64_t hash = found.hashes[i];
      if (own == nullptr || own->width < wide.width) {
        const int64_t rows = wide.rows / kWideCodebooks;
        Decode<kStorage>(wide.row<kStorage>(WideRowOf(hash, 0, rows)),
                         wide.width, to);
        Decode<kStorage, Merge::kAdd>(
            wide.row<kStorage>(WideRowOf(hash, 1, rows)), wide.width, to);
      }
      if (own != nullptr) {
        Decode<kStorage>(own->row<kStorage>(found.cells[i]), own->width, to);
        continue;
      }
      for (int c = 0; narrow.rows > 0 && c < kNarrowCodebooks; ++c) {
        const int64_t row =
            NarrowRowOf(hash, c, narrow.rows / kNarrowCodebooks);
        Decode<kStorage, Merge::kAdd>(narrow.row<kStorage>(row), 1, to);
      }
    }
  }

  Storage storage_;
  uint64_t salt_ = 0;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<FrozenReader> AdaptiveReader(const FrozenWeights& weights,
                                             Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
