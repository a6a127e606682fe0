// The lookup of learned codes. A key's feature is its member of the table.
#include <algorithm>
#include <utility>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"
#include "cc/core/frozen/codes.h"
#include "cc/core/learned/perfect_hash.h"

namespace bhe {
namespace {

// More floats than this would not stay in the nearer caches.
constexpr int64_t kMostWidened = 1 << 19;

// Finds most of the keys that have come before, among at most kMostKeys.
class Repeats {
 public:
  static constexpr int64_t kMostKeys = 1 << 16;

  Repeats(const Keys& keys, int64_t begin, int64_t count)
      : keys_(keys), begin_(begin) {
    while (bits_ < kMostBits && 1 << bits_ < 2 * count) ++bits_;
    std::fill_n(seen_, 1 << bits_, kNobody << 16);
  }

  // For the next `count` keys, each one's member, and an earlier place of the
  // same key or else -1.
  void Find(int64_t first, int64_t count, int32_t* members, int32_t* sources) {
    const int64_t* const values = keys_.values + begin_;
    std::fill_n(members, count, 0);
    if (const int64_t period = keys_.feature_period; keys_.features) {
      for (int64_t i = 0, f = (begin_ + first) % period; i < count; ++i) {
        members[i] = keys_.features[f];
        f = f + 1 == period ? 0 : f + 1;
      }
    }
    const int shift = 64 - bits_;
    uint32_t earlier[kMaxChunk];
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t member = members[i];
      const uint64_t key = values[first + i] + (uint64_t{member} << 40);
      earlier[i] = std::exchange(seen_[key * kKeyFactor >> shift],
                                 std::min(member, kNobody) << 16 | (first + i));
    }
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t place = earlier[i] & 0xFFFF, member = earlier[i] >> 16;
      const bool is_same = (values[place] == values[first + i]) &
                           (member == static_cast<uint32_t>(members[i])) &
                           (member != kNobody);
      sources[i] = place | (is_same - 1);
    }
  }

 private:
  static constexpr int kMostBits = 12;
  static constexpr uint32_t kNobody = 0xFFFF;

  const Keys& keys_;
  int64_t begin_;
  int bits_ = 1;
  // By a key's hash, the member and the place of the last key that had it.
  uint32_t seen_[1 << kMostBits];
};

template <typename Tiling>
BHE_INLINE inline void CopyRow(Tiling tiling, const float* from, float* to) {
  tiling.ForEach([&](auto tile, int64_t column) BHE_INLINE {
    tile.Load(from + column);
    tile.Store(to + column);
  });
}

class Reader : public FrozenReader {
 public:
  Reader(const FrozenWeights& weights, Storage storage, int64_t width)
      : FrozenReader(width),
        storage_(storage),
        codes_(weights, storage, width) {}

  void Check(const TableBatch& batch, std::string_view name) const override {
    TableBatch plain = batch;
    plain.keys.features = nullptr;
    FrozenReader::Check(plain, name);
    const Keys& keys = batch.keys;
    const int64_t members = codes_.firsts.size() - 1;
    const int64_t period = keys.features ? keys.feature_period : 1;
    for (int64_t f = 0; f < period; ++f) {
      const int64_t member = keys.features ? keys.features[f] : 0;
      if (member < 0 || member >= members)
        Refuse("member ", member, " is not among the ", members, kDamaged);
      const int64_t size = codes_.firsts[member + 1] - codes_.firsts[member];
      for (int64_t i = f; codes_.numbered && i < keys.count; i += period) {
        const int64_t key = keys.values[i];
        if ((key < -size || key >= size) && key != keys.mask) {
          Refuse("ID ", key, " is out of range, as \"", name,
                 "\" has input_dim = ", size, "; use 0 to ", size - 1);
        }
      }
    }
  }

  // Widens the first codebooks, if the keys would read most rows twice.
  void Prepare(Isa isa, int64_t keys) override {
    std::vector<std::pair<Codebooks*, int64_t>> places;
    int64_t size = 0;
    const auto place = [&](Codebooks& books) {
      const int64_t more = books.count() * books.rows() * width();
      const bool pays = keys >= 2 * books.rows() && size + more <= kMostWidened;
      places.emplace_back(&books, pays ? size : -1);
      size += pays * more;
    };
    place(codes_.levels);
    for (Stage& stage : codes_.stages) place(stage.books);
    room_.reset(new float[size + kCacheLine]);
    float* const to = room_.get() + -reinterpret_cast<uintptr_t>(room_.get()) %
                                        kCacheLine / sizeof(float);
    for (const auto& [books, at] : places)
      books->Widen(isa, at < 0 ? nullptr : to + at);
  }

  int64_t most_keys() const override { return Repeats::kMostKeys; }

  // The keys that cost most to decode are also those that come most often, so a
  // key that has come lately is copied from there.
  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    const int64_t width = this->width();
    Repeats repeats(batch.keys, begin, count);
    for (int64_t first = 0; first < count; first += kMaxChunk) {
      const int64_t size = std::min(kMaxChunk, count - first);
      int32_t members[kMaxChunk], sources[kMaxChunk];
      repeats.Find(first, size, members, sources);
      // The places of the new keys, from the front, and of the others, from the
      // back.
      uint8_t order[kMaxChunk];
      int64_t fresh = 0;
      for (int64_t i = 0; i < size; ++i) {
        order[fresh] = order[size - 1 - (i - fresh)] = i;
        fresh += sources[i] < 0;
      }
      Chunk chunk;
      chunk.count = fresh;
      for (int64_t k = 0; k < fresh; ++k) {
        const int64_t i = order[k];
        chunk.keys[k] =
            Shifted(batch.keys.values[begin + first + i], members[i]);
        chunk.members[k] = members[i];
        chunk.vectors[k] = to + (first + i) * width;
      }
      if (!ReadChunk(isa, chunk)) return false;
      DispatchTiled<float>(isa, width, [&](auto tiling) BHE_INLINE {
        for (int64_t k = size - 1; k >= fresh; --k) {
          const int64_t i = order[k];
          CopyRow(tiling, to + sources[i] * width, to + (first + i) * width);
        }
      });
    }
    return true;
  }

 private:
  // Keys with their members, and where the vector of each belongs.
  struct Chunk {
    int64_t count, keys[kMaxChunk];
    int32_t members[kMaxChunk];
    float* vectors[kMaxChunk];
  };

  // Negative rows count from the end. Only a masked key is out of range.
  int64_t Shifted(uint64_t key, int32_t member) const {
    if (!codes_.numbered) return key + MemberShift(member);
    return std::min<uint64_t>(key + codes_.firsts[member + (key >> 63)],
                              codes_.firsts.back() - 1);
  }

  bool ReadChunk(Isa isa, const Chunk& chunk) const {
    const int64_t count = chunk.count;
    Choices choices;
    if (!codes_.Choose(isa, chunk.keys, count, choices)) return false;
    if (codes_.exact) {
      ReadExact(isa, choices, chunk);
      return true;
    }
    for (size_t s = 0; s < codes_.stages.size(); ++s) {
      const Readers& readers = choices.stages[s];
      for (int64_t r = 0; r < readers.count; ++r)
        __builtin_prefetch(readers.bytes(r));
    }
    const float* const offset = codes_.offset;
    if (offset != nullptr) {
      DispatchTiled<float>(isa, width(), [&](auto tiling) BHE_INLINE {
        for (int64_t i = 0; i < count; ++i)
          CopyRow(tiling, offset, chunk.vectors[i]);
      });
      if (codes_.levels.count())
        codes_.levels.Add(isa, choices.levels, chunk.vectors);
      for (size_t s = 0; s < codes_.stages.size(); ++s) {
        if (const Codebooks& books = codes_.stages[s].books; books.count())
          books.Add(isa, choices.stages[s], chunk.vectors);
      }
      codes_.axes.empty() ? codes_.AddValues(isa, choices, chunk.vectors)
                          : AddAlongAxes(isa, choices, chunk);
    }
    for (int64_t i = 0; !codes_.numbered && i < count; ++i) {
      if (choices.known[i] && offset != nullptr) continue;
      std::copy_n(codes_.defaults + chunk.members[i] * width(), width(),
                  chunk.vectors[i]);
    }
    return true;
  }

  void ReadExact(Isa isa, const Choices& choices, const Chunk& chunk) const {
    const StoredMatrix& values = codes_.values;
    const int32_t* const cells = choices.cells;
    DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
      constexpr Storage kStorage = decltype(storage)::value;
      for (int64_t i = 0; i < chunk.count; ++i) {
        if (i + kKeysAhead < chunk.count)
          PrefetchRow(values.data, cells[i + kKeysAhead], values.row_bytes);
        Decode<kStorage>(values.row<kStorage>(cells[i], cells[i]), width(),
                         chunk.vectors[i]);
      }
    });
  }

  // A few keys at a time, whose coordinates fit on the stack.
  void AddAlongAxes(Isa isa, const Choices& choices, const Chunk& chunk) const {
    const int64_t rank = codes_.rank;
    alignas(kCacheLine) float room[kMaxFrozenWidth];
    int64_t done[kMaxStages] = {};
    for (int64_t begin = 0, end; begin < chunk.count; begin = end) {
      end = std::min(begin + kMaxFrozenWidth / rank, chunk.count);
      std::fill_n(room, (end - begin) * rank, 0.f);
      float* coordinates[kMaxChunk];
      bool has_any[kMaxChunk] = {};
      for (int64_t i = begin; i < end; ++i)
        coordinates[i] = room + (i - begin) * rank;
      for (size_t s = 0; s < codes_.stages.size(); ++s) {
        if (codes_.stages[s].books.count()) continue;
        Readers some = choices.stages[s];
        const int64_t first = done[s];
        while (done[s] < some.count && some.keys[done[s]] < end)
          has_any[some.keys[done[s]++]] = true;
        some.keys += first;
        some.rows += first;
        some.count = done[s] - first;
        codes_.stages[s].values.Add(isa, some, coordinates);
      }
      DispatchTiled<float>(isa, width(), [&](auto tiling) BHE_INLINE {
        for (int64_t i = begin; i < end; ++i) {
          if (!has_any[i]) continue;
          AddProduct(tiling, coordinates[i], rank, codes_.axes.data(),
                     chunk.vectors[i]);
        }
      });
    }
  }

  Storage storage_;
  Codes codes_;
  // For the codebooks that are widened.
  std::unique_ptr<float[]> room_;
};

}  // namespace

std::unique_ptr<FrozenReader> CodesReader(const FrozenWeights& weights,
                                          Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
