#include "cc/core/frozen/codes.h"

#include <algorithm>
#include <array>

#include "cc/core/base/errors.h"
#include "cc/core/learned/perfect_hash.h"

namespace bhe {
namespace {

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

// 0, 1, 2 and so on, for all the keys of a chunk.
template <typename T>
constexpr auto kCounting = [] {
  std::array<T, kMaxChunk> numbers = {};
  for (int i = 0; i < kMaxChunk; ++i) numbers[i] = i;
  return numbers;
}();

// Keeps the readers for which `renumber(row)` is below `limit`, in `list`.
template <typename Renumber>
BHE_INLINE inline Readers Kept(Readers readers, uint64_t limit,
                               Choices::List& list, const Renumber renumber) {
  int64_t kept = 0;
  for (int64_t r = 0; r < readers.count; ++r) {
    const uint64_t row = renumber(readers.rows[r]);
    list.keys[kept] = readers.keys[r];
    list.cells[kept] = row;
    kept += row < limit;
  }
  readers.count = kept;
  readers.keys = list.keys;
  readers.rows = list.cells;
  return readers;
}

}  // namespace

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
  if (num_axes && rank)
    axes = FloatsOf(weights, "axes", num_axes * width, floats);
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
      const bool plain = next(0, 1), gains = next(0, 1);
      const float curve = next(0, 255) / 64.f;
      std::vector<uint8_t> bits(rank = num_axes ? num_axes : width);
      for (uint8_t& each : bits) each = next(0, kMaxValueBits);
      const auto columns = TrellisColumns(bits.data(), rank, plain);
      if (TrellisBytes(columns) > stage.size)
        Refuse("the values of a stage have more bits than it", kDamaged);
      stage.values = Values(
          columns, weights.Get<float>("scales" + suffix, rank), curve, gains);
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

inline bool Codes::FindReaders(int64_t count, Choices& choices) const {
  bool sound = true;
  Choices::List* list = choices.lists;
  // Those that have a cell.
  Readers all = {};
  all.count = count;
  all.keys = kCounting<uint8_t>.data();
  all.rows = choices.cells;
  if (owners_) all = Kept(all, cells_, *list++, [](int32_t x) { return x; });
  for (size_t number = 0; number < stages.size(); ++number) {
    const Stage& stage = stages[number];
    if (const uint8_t* const marks = stage.marks) {
      const int64_t* const starts = stage.starts;
      all = Kept(all, stage.kept, *list++, [=](uint32_t cell) BHE_INLINE {
        const uint32_t bit = cell % kCellsPerMark;
        const uint8_t* const mark = marks + cell / kCellsPerMark * 2;
        const uint64_t rank =
            static_cast<uint64_t>(starts[cell / kCellsPerStart]) + mark[1] +
            kBitCounts[mark[0] & ((1 << bit) - 1)];
        return rank | ((mark[0] >> bit & 1) - uint64_t{1});
      });
    }
    const int32_t first = stage.first;
    const uint32_t rows = stage.count;
    int32_t within = 0;
    for (int64_t r = 0; r < all.count; ++r)
      within += static_cast<uint32_t>(all.rows[r] - first) < rows;
    Readers& own = choices.stages[number] = all;
    own.first = first;
    if (within == 0) {
      own.count = 0;
    } else if (within < all.count) {
      own = Kept(all, rows, *list++, [=](int32_t x) { return x - first; });
    }
    own.codes = stage.codes;
    own.size = stage.size;
    own.end = stage.codes + stage.count * stage.size;
    // No byte can exceed a codebook of 256 rows.
    const int64_t limit = stage.books.rows() % kMaxCodebookRows;
    for (int64_t r = 0; limit && r < own.count; ++r)
      sound &= *std::max_element(own.bytes(r), own.bytes(r) + own.size) < limit;
  }
  return sound;
}

bool Codes::Choose(Isa isa, const int64_t* keys, int64_t count,
                   Choices& choices) const {
  bool sound;
  Dispatch<false>(isa, [&](auto) BHE_INLINE {
    uint64_t hashes[kMaxChunk];
    if (owners_ || !numbered) {
      for (int64_t i = 0; i < count; ++i) hashes[i] = CodeHash(keys[i], seed_);
    }
    if (owners_) {
      FindCells(hashes, count, choices);
    } else {
      std::fill_n(choices.known, count, false);
      int32_t* const cells = choices.cells;
      const int32_t mask = -numbered;
      for (int64_t i = 0; i < count; ++i) cells[i] = keys[i] & mask;
    }
    if (!levels_.empty()) {
      FindRows(numbered ? reinterpret_cast<const uint64_t*>(keys) : hashes,
               count, choices);
    }
    choices.levels = {levels_.empty() ? 0 : count,
                      kCounting<uint8_t>.data(),
                      kCounting<int32_t>.data(),
                      0,
                      reinterpret_cast<const uint8_t*>(choices.rows),
                      nullptr,
                      kMaxLevels};
    sound = FindReaders(count, choices);
  });
  return sound;
}

void Codes::AddValues(Isa isa, const Choices& choices, float* const* to) const {
  for (size_t s = 0; s < stages.size(); ++s) {
    if (stages[s].books.count() == 0)
      stages[s].values.Add(isa, choices.stages[s], to);
  }
}

}  // namespace bhe
