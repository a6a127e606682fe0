#include "cc/core/frozen/stage_decoders.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cc/core/base/tile.h"

namespace bhe {
namespace {

// What an int8 of a codebook or a basis is multiplied by.
constexpr float kUnit = 0x1p-7f;

const float* Gains() {
  static const auto gains = [] {
    std::array<float, 256> each;
    for (int code = 0; code < 256; ++code)
      each[code] = std::exp2((code - 160) / 8.0);
    return each;
  }();
  return gains.data();
}

typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef uint16_t Pairs __attribute__((vector_size(16)));

template <typename Vector>
BHE_INLINE inline Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

// Byte k of the result is bytes[places[k]]. Both forms become one instruction.
BHE_INLINE inline Bytes Pick(Bytes bytes, Bytes places) {
#ifdef __clang__
  Bytes picked;
  for (int k = 0; k < 16; ++k) picked[k] = bytes[places[k] & 15];
  return picked;
#else
  return __builtin_shuffle(bytes, places);
#endif
}

}  // namespace

std::vector<float> FloatsOf(const FrozenWeights& weights,
                            const std::string& name, int64_t count,
                            bool floats) {
  if (floats) {
    const float* const values = weights.Get<float>(name, count);
    return {values, values + count};
  }
  const int8_t* const values = weights.Get<int8_t>(name, count);
  std::vector<float> made(count);
  for (int64_t i = 0; i < count; ++i) made[i] = values[i] * kUnit;
  return made;
}

Codebooks::Codebooks(const FrozenWeights& weights, const std::string& suffix,
                     bool floats, int64_t count, bool shared, int64_t rows,
                     int64_t span, int64_t width)
    : count_(count),
      rows_(rows),
      span_(span),
      width_(width),
      step_(shared ? 0 : span) {
  values_ = static_cast<const char*>(
      weights.Get("codebooks" + suffix, count * rows * span, floats ? 4 : 1));
  const int64_t coordinates = shared ? span : count * span;
  if (!floats) scales_ = weights.Get<float>("scales" + suffix, coordinates);
  if (span < width)
    basis_ = FloatsOf(weights, "basis" + suffix, coordinates * width, floats);
}

inline void Codebooks::Coordinates(int64_t book, int64_t row, float* to) const {
  const int64_t at = (book * rows_ + row) * span_;
  if (scales_ == nullptr)
    return Decode<Storage::kFloat32>({values_ + 4 * at}, span_, to);
  Decode<Storage::kInt8>({values_ + at, kUnit}, span_, to);
  const auto* scales = reinterpret_cast<const char*>(scales_ + book * step_);
  Decode<Storage::kFloat32, Merge::kMultiply>({scales}, span_, to);
}

template <typename Tiling>
inline void Codebooks::AddRow(Tiling tiling, int64_t book, int64_t row,
                              float* to) const {
  float coordinates[kMaxFrozenWidth];
  Coordinates(book, row, coordinates);
  if (basis_.empty()) return AddScaled(tiling, 1, coordinates, 1.f, to);
  AddProduct(tiling, coordinates, span_, &basis_[book * step_ * width_], to);
}

void Codebooks::Add(Isa isa, const Readers& given,
                    float* const* vectors) const {
  const Readers readers = given;
  const int64_t count = count_, book_size = rows_ * width_;
  const float* const widened = widened_;
  if (widened == nullptr) {
    return DispatchTiled<float>(isa, width_, [&](auto tiling) BHE_INLINE {
      for (int64_t r = 0; r < readers.count; ++r) {
        for (int64_t book = 0; book < count; ++book) {
          AddRow(tiling, book, readers.bytes(r)[book],
                 vectors[readers.keys[r]]);
        }
      }
    });
  }
  DispatchTiled<float>(isa, width_, [=](auto tiling) BHE_INLINE {
    for (int64_t r = 0; r < readers.count; ++r) {
      const uint8_t* const bytes = readers.bytes(r);
      float* const to = vectors[readers.keys[r]];
      tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
        sum.Load(to + column);
        for (int64_t k = 0; k < count; ++k)
          sum.Add(widened + k * book_size + bytes[k] * tiling.width + column);
        sum.Store(to + column);
      });
    }
  });
}

void Codebooks::Widen(Isa isa, float* room) {
  if ((widened_ = room) == nullptr || count_ == 0) return;
  std::fill_n(room, count_ * rows_ * width_, 0.f);
  DispatchTiled<float>(isa, width_, [&](auto tiling) BHE_INLINE {
    for (int64_t book = 0; book < count_; ++book) {
      for (int64_t row = 0; row < rows_; ++row, room += width_)
        AddRow(tiling, book, row, room);
    }
  });
}

void Codebooks::Dots(const float* query, int64_t stride, float* to) const {
  float inward[kMaxFrozenWidth], coordinates[kMaxFrozenWidth];
  for (int64_t book = 0; book < count_; ++book) {
    for (int64_t s = 0; s < span_; ++s) {
      inward[s] =
          basis_.empty()
              ? query[s]
              : Dot(query, &basis_[(book * step_ + s) * width_], width_);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      Coordinates(book, row, coordinates);
      to[(book * kMaxCodebookRows + row) * stride] =
          Dot(coordinates, inward, span_);
    }
  }
}

Values::Values(const std::vector<TrellisColumn>& columns, const float* scales,
               float curve, bool gains)
    : groups_((columns.size() + kLanes - 1) / kLanes),
      rank_(columns.size()),
      curve_(curve),
      gains_(gains) {
  for (int64_t c = 0; c < rank_; ++c) {
    const TrellisColumn& column = columns[c];
    Group& group = groups_[c / kLanes];
    // A column in the first byte reads it as the low one of a pair.
    const int64_t k = c % kLanes, start = std::max(column.last - 1, 0);
    if (k == 0) group.start = start;
    group.pairs[2 * k] = start - group.start;
    group.pairs[2 * k + 1] = start - group.start + 1;
    group.factors[k] = column.factor * (column.last ? 1 : 256);
    group.masks[k] = column.mask;
    // The sum is then the phase less a half, as a signed number.
    group.offsets[k] = column.half_step + 0x8000;
    group.scales[k] = scales[c];
  }
}

void Values::Add(Isa isa, const Readers& given, float* const* vectors) const {
  using L = Lanes<4 * kLanes>;
  const Readers readers = given;
  const Group* const groups = groups_.data();
  const int64_t rank = rank_;
  const float curve = curve_ * 0x1p-16f;
  const float* const gains = gains_ ? Gains() : nullptr;
  const auto add = [=](const uint8_t* bytes, float gain, float* to) BHE_INLINE {
    const auto read = [&](const Group& group) BHE_INLINE {
      const Pairs pairs = (Pairs)Pick(Load<Bytes>(bytes + group.start),
                                      Load<Bytes>(group.pairs));
      const Pairs phases =
          (pairs * Load<Pairs>(group.factors) & Load<Pairs>(group.masks)) +
          Load<Pairs>(group.offsets);
      L::Ints wide;
      for (int k = 0; k < kLanes; ++k)
        wide[k] = static_cast<int16_t>(phases[k]);
      const L::Floats u = __builtin_convertvector(wide, L::Floats);
      return u / (0x1p16f - curve * (u * u)) * gain * L::Load(group.scales);
    };
    const Group* group = groups;
    int64_t c = 0;
    for (; c + kLanes <= rank; c += kLanes)
      L::Store(L::Load(to + c) + read(*group++), to + c);
    if (c == rank) return;
    const L::Floats last = read(*group);
    for (int k = 0; c + k < rank; ++k) to[c + k] += last[k];
  };
  Dispatch<false>(isa, [=](auto) BHE_INLINE {
    uint8_t padded[2 * kMaxFrozenWidth + sizeof(Bytes)];
    const int64_t reach = readers.size + sizeof(Bytes);
    for (int64_t r = 0; r < readers.count; ++r) {
      const uint8_t* bytes = readers.bytes(r);
      if (readers.end - bytes < reach) {
        std::fill_n(std::copy_n(bytes, readers.size, padded), sizeof(Bytes), 0);
        bytes = padded;
      }
      float* const to = vectors[readers.keys[r]];
      gains ? add(bytes, gains[bytes[readers.size - 1]], to)
            : add(bytes, 1.f, to);
    }
  });
}

}  // namespace bhe
