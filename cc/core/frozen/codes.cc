#include "cc/core/frozen/codes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"
#include "cc/core/learned/perfect_hash.h"

namespace bhe {
namespace {

// What an int8 of a codebook or a basis is multiplied by.
constexpr float kUnit = 0x1p-7f;
constexpr int64_t kCellsPerMark = 8, kCellsPerStart = 256;
constexpr int64_t kMostCells = 1 << 29;
constexpr uint64_t kSaltModuli[kMaxLevels] = {65519, 65497, 65479, 65449};

// For each byte, how many of its bits are set.
constexpr auto kBitCounts = [] {
  std::array<uint8_t, 256> counts = {};
  for (int byte = 1; byte < 256; ++byte)
    counts[byte] = counts[byte / 2] + byte % 2;
  return counts;
}();

const float* Gains() {
  static const auto gains = [] {
    std::array<float, 256> each;
    for (int code = 0; code < 256; ++code)
      each[code] = std::exp2((code - 160) / 8.0);
    return each;
  }();
  return gains.data();
}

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

}  // namespace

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

void Codebooks::AddRow(Isa isa, int64_t book, int64_t row, float* to) const {
  DispatchTiled<float>(isa, width_, [&](auto tiling) BHE_INLINE {
    float coordinates[kMaxFrozenWidth];
    Coordinates(book, row, coordinates);
    if (basis_.empty()) return AddScaled(tiling, 1, coordinates, 1.f, to);
    const float* const basis = basis_.data() + book * step_ * width_;
    tiling.ForEach([&](auto sum, int64_t column) BHE_INLINE {
      auto tile = sum;
      for (int64_t s = 0; s < span_; ++s) {
        tile.Load(basis + s * width_ + column);
        tile.Scale(coordinates[s]);
        sum.Add(tile);
      }
      sum.Add(to + column);
      sum.Store(to + column);
    });
  });
}

void Codebooks::Add(Isa isa, const uint8_t* codes, float* to) const {
  for (int64_t book = 0; book < count_; ++book)
    AddRow(isa, book, codes[book], to);
}

void Codebooks::Widen(Isa isa, float* to) const {
  std::fill_n(to, count_ * rows_ * width_, 0.f);
  for (int64_t book = 0; book < count_; ++book) {
    for (int64_t row = 0; row < rows_; ++row, to += width_)
      AddRow(isa, book, row, to);
  }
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

Codes::Codes(const FrozenWeights& weights, Storage storage, int64_t width)
    : width(width),
      numbered(weights.Size(0, 0, 1)),
      exact(weights.Size(1, 0, 1)),
      firsts{0} {
  const bool floats = weights.Size(2, 0, 1);
  const int64_t members = weights.Size(3, 1);
  owners_ = weights.Size(4, 0, kMostCells);
  tag_bits_ = weights.Size(5, 8, 16) == 8 ? 8 : 16;
  const int64_t num_axes = weights.Size(6, 0, width);
  const int64_t num_levels = weights.Size(9, 0, exact ? 0 : kMaxLevels);
  int64_t position = 11;
  for (int64_t member = 0; member < members; ++member) {
    firsts.push_back(firsts.back() + weights.Size(position++, numbered,
                                                  kMostCells - firsts.back()));
  }
  cells_ = owners_ ? OddCellsFor(owners_) : numbered * firsts.back();
  if (owners_ || (num_levels && !numbered))
    seed_ = *weights.Get<uint64_t>("seed", 1);
  if (owners_) {
    buckets_ = Divisor(OddPilotsFor(owners_));
    hashed_cells_ = Divisor(cells_);
    pilots_ = weights.Get<int16_t>("pilots", OddPilotsFor(owners_));
    tags_ = weights.Get("tags", cells_, tag_bits_ / 8);
  }
  if (exact) {
    const int64_t rows = cells_ + (owners_ || !numbered);
    values = StoredMatrix(weights, "values_", storage, rows, width, rows);
    return;
  }

  int64_t words = 0;
  for (int64_t level = 0; level < num_levels; ++level)
    words += weights.Size(position + 3 * level, 1, 1 << 26);
  const uint8_t* start = weights.Get<uint8_t>("words", 8 * words);
  for (int64_t level = 0; level < num_levels; ++level, position += 3) {
    const int64_t own = weights.Size(position);
    const int bits = weights.Size(position + 1, 1, kMaxCodeBits);
    const uint64_t stride = weights.Size(position + 2);
    levels_.push_back({start, bits, stride,
                       Divisor(kPlacesPerWord * own - 1 - 2 * level),
                       Divisor(kSaltModuli[level])});
    start += 8 * own;
  }
  if (num_levels) {
    levels = Codebooks(weights, "", floats, num_levels, true,
                       weights.Size(8, 1, kMaxCodebookRows),
                       weights.Size(7, 1, width), width);
  }
  ReadStages(weights, position, weights.Size(10, 0, cells_ ? kMaxStages : 0),
             floats, num_axes);
  if (num_axes) axes = FloatsOf(weights, "axes", num_axes * width, floats);
  if (numbered || num_levels || !stages.empty())
    offset = weights.Get<float>("offset", width);
  if (!numbered) defaults = weights.Get<float>("defaults", members * width);
}

void Codes::ReadStages(const FrozenWeights& weights, int64_t position,
                       int64_t count, bool floats, int64_t num_axes) {
  const auto next = [&](int64_t lowest, int64_t highest) {
    return weights.Size(position++, lowest, highest);
  };
  int64_t cells = cells_;
  for (int64_t number = 0; number < count; ++number) {
    const std::string suffix = "_" + std::to_string(number);
    Stage stage{next(1, kMostCells), next(1, 2 * kMaxFrozenWidth),
                next(0, kMostCells)};
    if ((stage.kept = next(0, kMostCells))) {
      stage.marks = weights.Get<uint8_t>("marks" + suffix,
                                         2 * (cells / kCellsPerMark + 1));
      stage.starts =
          weights.Get<int64_t>("starts" + suffix, cells / kCellsPerStart + 1);
      cells = stage.kept;
    }
    stage.codes =
        weights.Get<uint8_t>("codes" + suffix, stage.count * stage.size);
    if (const int64_t rows = next(0, kMaxCodebookRows)) {
      stage.books = Codebooks(weights, suffix, floats, stage.size, false, rows,
                              next(1, width), width);
    } else {
      const bool plain = next(0, 1);
      stage.gains = next(0, 1);
      stage.curve = next(0, 255) / 64.f;
      std::vector<uint8_t> bits(rank = num_axes ? num_axes : width);
      for (uint8_t& each : bits) each = next(0, kMaxValueBits);
      stage.columns = TrellisColumns(bits.data(), rank, plain);
      if (TrellisBytes(stage.columns) > stage.size)
        Refuse("the values of a stage have more bits than it", kDamaged);
      stage.scales = weights.Get<float>("scales" + suffix, rank);
    }
    stages.push_back(std::move(stage));
  }
}

inline void Codes::FindCells(const uint64_t* hashes, int64_t count,
                             Choices& choices) const {
  int32_t* const cells = choices.cells;
  for (int64_t i = 0; i < count; ++i) {
    cells[i] = buckets_.Remainder(hashes[i]);
    __builtin_prefetch(pilots_ + cells[i]);
  }
  for (int64_t i = 0; i < count; ++i) {
    cells[i] = CellOf(hashes[i], pilots_[cells[i]], hashed_cells_);
    __builtin_prefetch(static_cast<const char*>(tags_) +
                       cells[i] * (tag_bits_ / 8));
  }
  const auto check = [&](auto* tags, auto modulus) BHE_INLINE {
    const int32_t none = cells_, lowest = -(1 << (8 * sizeof(*tags) - 1));
    for (int64_t i = 0; i < count; ++i) {
      const int32_t wanted = hashes[i] % decltype(modulus)::value;
      choices.known[i] = tags[cells[i]] == wanted + lowest;
      cells[i] += (none - cells[i]) & (choices.known[i] - 1);
    }
  };
  tag_bits_ == 8 ? check(static_cast<const int8_t*>(tags_),
                         std::integral_constant<uint64_t, 251>{})
                 : check(static_cast<const int16_t*>(tags_),
                         std::integral_constant<uint64_t, 65521>{});
}

inline void Codes::FindRows(const uint64_t* hashes, int64_t count,
                            Choices& choices) const {
  for (size_t number = 0; number < levels_.size(); ++number) {
    const Level level = levels_[number];
    uint32_t digits[kMaxChunk], salts[kMaxChunk], windows[kMaxChunk];
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t hash = hashes[i] * level.stride;
      const uint32_t spot = level.spots.Remainder(hash);
      digits[i] = spot + spot / kPlacesPerWord * 2;
      __builtin_prefetch(level.words + digits[i] / 2);
      salts[i] = level.salts.Remainder(hash) << 12;
    }
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* const pair = level.words + digits[i] / 2;
      windows[i] = pair[0] + 256 * pair[1];
    }
    const int rows = levels.rows();
    for (int64_t i = 0; i < count; ++i) {
      windows[i] = RowOfWindow(windows[i] >> digits[i] % 2 * 4, salts[i],
                               level.code_bits, rows);
    }
    for (int64_t i = 0; i < count; ++i) choices.rows[i][number] = windows[i];
  }
  for (int64_t i = 0; i < count; ++i)
    choices.known[i] |= choices.rows[i][0] > 0;
}

bool Codes::Choose(Isa isa, const int64_t* keys, int64_t count,
                   Choices& choices) const {
  bool sound = true;
  Dispatch<false>(isa, [&](auto) BHE_INLINE {
    uint64_t hashes[kMaxChunk];
    int32_t* const cells = choices.cells;
    if (owners_ || !numbered) {
      for (int64_t i = 0; i < count; ++i) hashes[i] = CodeHash(keys[i], seed_);
    }
    if (owners_) {
      FindCells(hashes, count, choices);
    } else {
      std::fill_n(choices.known, count, false);
      for (int64_t i = 0; i < count; ++i) cells[i] = numbered ? keys[i] : 0;
    }
    if (!levels_.empty()) {
      FindRows(numbered ? reinterpret_cast<const uint64_t*>(keys) : hashes,
               count, choices);
    }
    for (size_t number = 0; number < stages.size(); ++number) {
      const Stage& stage = stages[number];
      if (const uint8_t* const marks = stage.marks) {
        const uint64_t none = stage.kept;
        for (int64_t i = 0; i < count; ++i) {
          const uint32_t cell = cells[i], bit = cell % kCellsPerMark;
          const uint8_t* const mark = marks + cell / kCellsPerMark * 2;
          const uint64_t rank =
              static_cast<uint64_t>(stage.starts[cell / kCellsPerStart]) +
              mark[1] + kBitCounts[mark[0] & ((1 << bit) - 1)];
          const uint64_t unmarked = (mark[0] >> bit & 1) - uint64_t{1};
          cells[i] = std::min(rank | unmarked, none);
        }
      }
      int32_t* const places = choices.places[number];
      const uint32_t first = stage.first, own = stage.count;
      for (int64_t i = 0; i < count; ++i)
        places[i] = cells[i] - first < own ? cells[i] - first : -1;
      const uint8_t* const codes = stage.codes;
      const int64_t size = stage.size, rows = stage.books.rows();
      for (int64_t i = 0; i < count; ++i)
        __builtin_prefetch(codes + std::max(places[i], 0) * size);
      // No byte can exceed a codebook of 256 rows.
      for (int64_t i = 0; rows % kMaxCodebookRows && i < count; ++i) {
        const uint8_t* const bytes = codes + std::max(places[i], 0) * size;
        sound &= *std::max_element(bytes, bytes + size) < rows;
      }
    }
  });
  return sound;
}

void Codes::Values(Isa isa, const Choices& choices, int64_t begin,
                   int64_t count, float* to) const {
  const int64_t rank = this->rank;
  std::fill_n(to, count * rank, 0.f);
  const float* const gains = Gains();
  Dispatch(isa, [&](auto) BHE_INLINE {
    for (size_t number = 0; number < stages.size(); ++number) {
      const Stage& stage = stages[number];
      if (stage.columns.empty()) continue;
      const int32_t* const places = choices.places[number] + begin;
      int32_t readers[kMaxChunk], num_readers = 0;
      for (int64_t i = 0; i < count; ++i) {
        readers[num_readers] = i;
        num_readers += places[i] >= 0;
      }
      // A few columns at a time, so that their constants stay in registers.
      constexpr int kLanes = 16;
      for (int64_t first = 0; first < rank; first += kLanes) {
        const int lanes = std::min<int64_t>(kLanes, rank - first);
        int32_t starts[kLanes] = {};
        uint16_t factors[kLanes] = {}, masks[kLanes] = {}, halves[kLanes] = {};
        float scales[kLanes] = {};
        for (int k = 0; k < lanes; ++k) {
          const TrellisColumn& column = stage.columns[first + k];
          // A column in the first byte reads it as the low one of a pair.
          starts[k] = std::max(column.last - 1, 0);
          factors[k] = column.factor * (column.last ? 1 : 256);
          masks[k] = column.mask;
          halves[k] = column.half_step;
          scales[k] = stage.scales[first + k];
        }
        uint16_t pairs[kMaxChunk][kLanes];
        for (int r = 0; r < num_readers; ++r) {
          const uint8_t* const bytes =
              stage.codes + places[readers[r]] * stage.size;
          if (stage.size == 1) {
            std::fill_n(pairs[r], kLanes, bytes[0]);
            continue;
          }
          for (int k = 0; k < kLanes; ++k) {
            const uint8_t* const pair = bytes + starts[k];
            pairs[r][k] = pair[0] | pair[1] << 8;
          }
        }
        const float curve = stage.curve;
        for (int r = 0; r < num_readers; ++r) {
          const int64_t last = (places[readers[r]] + 1) * stage.size - 1;
          const float gain = stage.gains ? gains[stage.codes[last]] : 1;
          float found[kLanes];
#pragma GCC unroll 1
          for (int k = 0; k < kLanes; ++k) {
            const uint16_t phase =
                (uint32_t{pairs[r][k]} * factors[k] & masks[k]) + halves[k];
            found[k] = TrellisValue(phase, curve) * gain * scales[k];
          }
          Decode<Storage::kFloat32, Merge::kAdd>(
              {reinterpret_cast<const char*>(found)}, lanes,
              to + readers[r] * rank + first);
        }
      }
    }
  });
}

}  // namespace bhe
