// The lookup of learned codes. A key's feature is its member of the table.
#include <algorithm>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"
#include "cc/core/frozen/codes.h"

namespace bhe {
namespace {

// More floats than this would not stay in the nearer caches.
constexpr int64_t kMostWidened = 1 << 19;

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

  // Widens each row of the first codebooks once, so that a key costs only a
  // sum. It changes no bit of a vector.
  void Prepare(Isa isa, int64_t keys) override {
    widened_ = nullptr;
    widened_stages_ = 0;
    int64_t rows = codes_.levels.count() * codes_.levels.rows();
    if (keys < 2 * codes_.levels.rows() || rows * width() > kMostWidened)
      return;
    for (const Stage& stage : codes_.stages) {
      const int64_t more = stage.books.count() * stage.books.rows();
      if (keys < 2 * stage.books.rows() ||
          (rows + more) * width() > kMostWidened)
        break;
      rows += more;
      ++widened_stages_;
    }
    room_.reset(new float[rows * width() + kCacheLine]);
    float* to = room_.get() + (-reinterpret_cast<uintptr_t>(room_.get()) %
                               kCacheLine / sizeof(float));
    widened_ = to;
    for (int64_t s = -1; s < widened_stages_; ++s) {
      const Codebooks& books = s < 0 ? codes_.levels : codes_.stages[s].books;
      books.Widen(isa, to);
      to += books.count() * books.rows() * width();
    }
  }

  bool Read(Isa isa, const TableBatch& batch, int64_t begin, int64_t count,
            float* to) const override {
    int64_t keys[kMaxChunk];
    int32_t members[kMaxChunk];
    Shift(batch.keys, begin, count, keys, members);
    Choices choices;
    if (!codes_.Choose(isa, keys, count, choices)) return false;
    if (codes_.exact) {
      ReadExact(isa, choices, count, to);
      return true;
    }
    if (codes_.offset != nullptr) {
      SumRows(isa, choices, count, to);
      if (codes_.rank) AddValues(isa, choices, count, to);
    }
    for (int64_t i = 0; !codes_.numbered && i < count; ++i) {
      if (choices.known[i] && codes_.offset != nullptr) continue;
      std::copy_n(codes_.defaults + members[i] * width(), width(),
                  to + i * width());
    }
    return true;
  }

 private:
  void Shift(const Keys& given, int64_t begin, int64_t count, int64_t* keys,
             int32_t* members) const {
    const int64_t period = given.features ? given.feature_period : 1;
    for (int64_t i = 0, f = begin % period; i < count; ++i) {
      const int32_t member = members[i] =
          given.features ? given.features[f] : 0;
      f = f + 1 == period ? 0 : f + 1;
      const uint64_t key = given.values[begin + i];
      // Negative rows count from the end. Only a masked key is out of range.
      keys[i] = codes_.numbered ? std::min<uint64_t>(
                                      key + codes_.firsts[member + (key >> 63)],
                                      codes_.firsts.back() - 1)
                                : key + MemberShift(member);
    }
  }

  void ReadExact(Isa isa, const Choices& choices, int64_t count,
                 float* to) const {
    const StoredMatrix& values = codes_.values;
    const int32_t* const cells = choices.cells;
    DispatchStored(isa, storage_, [&](auto storage) BHE_INLINE {
      constexpr Storage kStorage = decltype(storage)::value;
      for (int64_t i = 0; i < count; ++i) {
        if (i + kKeysAhead < count)
          PrefetchRow(values.data, cells[i + kKeysAhead], values.row_bytes);
        Decode<kStorage>(values.row<kStorage>(cells[i], cells[i]), width(),
                         to + i * width());
      }
    });
  }

  void SumRows(Isa isa, const Choices& choices, int64_t count,
               float* to) const {
    const int64_t width = this->width(), widened = widened_stages_;
    const int64_t levels = widened_ ? codes_.levels.count() : 0;
    const int64_t level_size = codes_.levels.rows() * width;
    const Stage* const stages = codes_.stages.data();
    const float *const offset = codes_.offset, *const first_book = widened_;
    DispatchTiled<float>(isa, width, [=, &choices](auto tiling) BHE_INLINE {
      for (int64_t i = 0; i < count; ++i) {
        tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
          sum.Load(offset + column);
          const float* book = first_book;
          for (int64_t k = 0; k < levels; ++k, book += level_size)
            sum.Add(book + choices.rows[i][k] * width + column);
          for (int64_t s = 0; s < widened; ++s) {
            const int64_t size = stages[s].books.count();
            const int64_t book_size = stages[s].books.rows() * width;
            if (const int64_t place = choices.places[s][i]; place >= 0) {
              const uint8_t* const codes = stages[s].codes + place * size;
              for (int64_t k = 0; k < size; ++k)
                sum.Add(book + k * book_size + codes[k] * width + column);
            }
            book += size * book_size;
          }
          sum.Store(to + i * width + column);
        });
      }
    });
    for (int64_t i = 0; widened_ == nullptr && i < count; ++i)
      codes_.levels.Add(isa, choices.rows[i], to + i * width);
    for (size_t s = widened; s < codes_.stages.size(); ++s) {
      for (int64_t i = 0; stages[s].books.count() && i < count; ++i) {
        if (const int64_t place = choices.places[s][i]; place >= 0) {
          stages[s].books.Add(isa, stages[s].codes + place * stages[s].size,
                              to + i * width);
        }
      }
    }
  }

  void AddValues(Isa isa, const Choices& choices, int64_t count,
                 float* to) const {
    const int64_t width = this->width(), rank = codes_.rank;
    const float* const axes =
        codes_.axes.empty() ? nullptr : codes_.axes.data();
    alignas(kCacheLine) float values[kMaxFrozenWidth];
    for (int64_t begin = 0, size; begin < count; begin += size) {
      size = std::min(kMaxFrozenWidth / rank, count - begin);
      codes_.Values(isa, choices, begin, size, values);
      float* const vectors = to + begin * width;
      DispatchTiled<float>(isa, width, [&](auto tiling) BHE_INLINE {
        if (axes == nullptr)
          return AddScaled(tiling, size, values, 1.f, vectors);
        for (int64_t i = 0; i < size; ++i) {
          const float* const own = values + i * rank;
          if (std::all_of(own, own + rank, [](float x) { return x == 0; }))
            continue;
          tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
            auto tile = sum;
            sum.Load(vectors + i * width + column);
            for (int64_t r = 0; r < rank; ++r) {
              tile.Load(axes + r * width + column);
              tile.Scale(own[r]);
              sum.Add(tile);
            }
            sum.Store(vectors + i * width + column);
          });
        }
      });
    }
  }

  Storage storage_;
  Codes codes_;
  // The rows of the levels, and then those of the first stages; or null.
  const float* widened_ = nullptr;
  int64_t widened_stages_ = 0;
  std::unique_ptr<float[]> room_;
};

}  // namespace

std::unique_ptr<FrozenReader> CodesReader(const FrozenWeights& weights,
                                          Storage storage, int64_t width) {
  return std::make_unique<Reader>(weights, storage, width);
}

}  // namespace bhe
