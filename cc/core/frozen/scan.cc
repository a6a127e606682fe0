#include "cc/core/frozen/scan.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/base/tile.h"

namespace bhe {
namespace {

// So many queries are scored together, one in each lane of a few registers.
constexpr int kLanes = 16;
// Fewer queries than this are quicker one at a time.
constexpr int64_t kFewestForLanes = 4;
// The queries whose tables are held at a time.
constexpr int64_t kMostQueries = 64;

// What one query, or kLanes of them side by side, need to score any row.
struct Tables {
  Tables(const Codes& codes, const float* queries, int64_t count, int lanes)
      : count(count), lanes(lanes), base(lanes), inward(codes.rank * lanes) {
    int64_t books = codes.levels.count();
    for (const Stage& stage : codes.stages) books += stage.books.count();
    dots.resize(books * kMaxCodebookRows * lanes);
    for (int64_t q = 0; q < count; ++q) {
      const float* const query = queries + q * codes.width;
      base[q] = Dot(query, codes.offset, codes.width);
      int64_t at = q;
      const auto add = [&](const Codebooks& books) {
        if (books.count()) books.Dots(query, lanes, &dots[at]);
        at += books.count() * kMaxCodebookRows * lanes;
      };
      add(codes.levels);
      for (const Stage& stage : codes.stages) add(stage.books);
      for (int64_t r = 0; r < codes.rank; ++r) {
        inward[r * lanes + q] =
            codes.axes.empty()
                ? query[r]
                : Dot(query, &codes.axes[r * codes.width], codes.width);
      }
    }
  }

  int64_t count;
  int lanes;
  // [lanes], [books, 256, lanes] and [rank, lanes].
  std::vector<float> base, dots, inward;
};

// The codes of adjacent rows.
struct Block {
  bool Read(Isa isa, const Codes& codes, int64_t first, int64_t size) {
    int64_t keys[kMaxChunk];
    std::iota(keys, keys + (count = size), first);
    if (!codes.Choose(isa, keys, count, choices)) return false;
    if (codes.rank == 0) return true;
    values.assign(count * codes.rank, 0);
    float* rows[kMaxChunk];
    for (int64_t i = 0; i < count; ++i) rows[i] = &values[i * codes.rank];
    codes.AddValues(isa, choices, rows);
    return true;
  }

  int64_t count = 0;
  Choices choices;
  std::vector<float> values;
};

// Adds the rows that the first `books` bytes of each reader pick. A constant
// number of them unrolls the loop.
template <typename Sum, int kCount, typename Books>
BHE_INLINE inline void AddBytes(const Readers readers, bool is_run, Books books,
                                const float* dots, float* scores) {
  const auto add = [&](const uint8_t* bytes, float* to) BHE_INLINE {
    Sum sum(kCount);
    sum.Load(to);
    for (int64_t k = 0; k < books; ++k)
      sum.Add(dots + (k * kMaxCodebookRows + bytes[k]) * kCount);
    sum.Store(to);
  };
  if (is_run) {
    const uint8_t* bytes = readers.bytes(0);
#pragma GCC unroll 4
    for (int64_t r = 0; r < readers.count; ++r, bytes += readers.size)
      add(bytes, scores + r * kCount);
    return;
  }
  for (int64_t r = 0; r < readers.count; ++r)
    add(readers.bytes(r), scores + readers.keys[r] * kCount);
}

template <int kSize, typename Body>
BHE_INLINE inline void WithSize(int64_t size, const Body& body) {
  if constexpr (kSize == 0) {
    body(size);
  } else if (size == kSize) {
    body(std::integral_constant<int64_t, kSize>{});
  } else {
    WithSize<kSize - 1>(size, body);
  }
}

// Fills `scores`, which is [block.count, kCount]. Each query's terms are added
// in one order, however many lanes there are.
template <typename Sum, int kCount>
BHE_INLINE inline void Score(const Codes& codes, const Tables& tables,
                             const Block& block, float* scores) {
  const float* dots = tables.dots.data();
  const int64_t count = block.count;
  Sum base(kCount);
  base.Load(tables.base.data());
  for (int64_t i = 0; i < count; ++i) base.Store(scores + i * kCount);
  for (int64_t s = -1; s < static_cast<int64_t>(codes.stages.size()); ++s) {
    const int64_t books =
        (s < 0 ? codes.levels : codes.stages[s].books).count();
    const Readers& readers =
        s < 0 ? block.choices.levels : block.choices.stages[s];
    // Only a hash takes rows out of their order.
    const bool is_run =
        readers.count == count && (s < 0 || !codes.has_owners());
    if (books == 0) continue;
    WithSize<kCount == 1 ? 8 : 0>(books, [&](auto size) BHE_INLINE {
      AddBytes<Sum, kCount>(readers, is_run, size, dots, scores);
    });
    dots += books * kMaxCodebookRows * kCount;
  }
  const int64_t rank = codes.rank;
  for (int64_t i = 0; rank > 0 && i < count; ++i) {
    const float* const values = &block.values[i * rank];
    if constexpr (kCount == 1) {
      scores[i] += Dot(values, tables.inward.data(), rank);
    } else {
      // As Dot, in each lane.
      Sum total(kCount), part(kCount), term(kCount);
      for (int64_t lane = 0; lane < kDotLanes; ++lane) {
        part = Sum(kCount);
        for (int64_t r = lane; r < rank; r += kDotLanes) {
          term.Load(&tables.inward[r * kCount]);
          term.Scale(values[r]);
          part.Add(term);
        }
        total.Add(part);
      }
      total.Add(scores + i * kCount);
      total.Store(scores + i * kCount);
    }
  }
}

struct Found {
  float score;
  int32_t row;
  bool operator<(const Found& other) const {
    if (score > other.score || score < other.score) return score > other.score;
    const bool is_nan = std::isnan(score);
    return is_nan == std::isnan(other.score) ? row < other.row : !is_nan;
  }
};

// Keeps the best k of the rows that it is offered in ascending order.
class Best {
 public:
  // Returns a score that a later row must beat, or NaN if there is none yet.
  float Offer(int64_t k, Found found) {
    kept_.push_back(found);
    if (static_cast<int64_t>(kept_.size()) == 2 * k) {
      std::nth_element(kept_.begin(), kept_.begin() + k - 1, kept_.end());
      kept_.resize(k);
      bar_ = kept_.back().score;
    }
    return bar_;
  }
  const std::vector<Found>& kept() const { return kept_; }

 private:
  std::vector<Found> kept_;
  float bar_ = std::numeric_limits<float>::quiet_NaN();
};

// Scores `count` queries from `first` on. Each thread takes a part of the rows.
class Scan {
 public:
  Scan(const Executor& executor, const Codes& codes, const Queries& queries,
       int64_t first, int64_t count)
      : executor_(executor),
        codes_(codes),
        first_row_(codes.firsts[queries.member]),
        rows_(RowsToScore(codes, queries.member)),
        threads_(executor.ThreadsFor(8.0 * rows_ * (count + 1))) {
    std::vector<std::pair<int64_t, int64_t>> teams;
    for (int64_t q = 0, size; q < count; q += size) {
      size = count - q < kFewestForLanes ? 1
                                         : std::min<int64_t>(kLanes, count - q);
      teams.emplace_back(first + q, size);
    }
    tables_ = Join(executor.InParts<Tables>(
        teams.size(), threads_, [&](int64_t team, auto& made) {
          const auto [q, size] = teams[team];
          made.emplace_back(codes, queries.values + q * codes.width, size,
                            size == 1 ? 1 : kLanes);
        }));
  }

  int64_t parts() const { return threads_; }

  // Calls `take(part, query, tables, row, count, scores)` for each block and
  // each of the tables. `scores` is [count, tables.lanes], and `query` and
  // `row` are the first of theirs.
  template <typename Take>
  void Run(const Take& take) const {
    std::atomic<bool> sound = true;
    executor_.RunAllocating(parts(), threads_, [&](int64_t part) {
      Block block;
      alignas(kCacheLine) float scores[kMaxChunk * kLanes];
      const int64_t end = rows_ * (part + 1) / parts();
      for (int64_t row = rows_ * part / parts(); row < end; row += kMaxChunk) {
        if (!block.Read(executor_.isa(), codes_, first_row_ + row,
                        std::min(kMaxChunk, end - row))) {
          sound = false;
          return;
        }
        int64_t query = 0;
        for (const Tables& tables : tables_) {
          Dispatch(executor_.isa(), [&](auto bytes) BHE_INLINE {
            constexpr int kEach = decltype(bytes)::value / sizeof(float);
            if (tables.lanes == 1) {
              Score<Tile<float, 1, 1>, 1>(codes_, tables, block, scores);
            } else {
              Score<Tile<float, kEach, kLanes / kEach>, kLanes>(codes_, tables,
                                                                block, scores);
            }
            take(part, query, tables, row, block.count, scores);
          });
          query += tables.count;
        }
      }
    });
    if (!sound) Refuse("a code names a row that its codebook lacks", kDamaged);
  }

 private:
  const Executor& executor_;
  const Codes& codes_;
  int64_t first_row_, rows_;
  int threads_;
  std::vector<Tables> tables_;
};

// Whether any of so many scores is above its bar, or either is NaN.
template <int kCount, int kBars>
BHE_INLINE inline bool AnyAbove(const float* scores, const float* bars) {
  int below = 0;
#pragma GCC unroll 1
  for (int k = 0; k < kCount; ++k) below += scores[k] <= bars[k % kBars];
  return below < kCount;
}

}  // namespace

int64_t RowsToScore(const Codes& codes, int64_t member) {
  if (!codes.numbered || codes.exact || member < 0 ||
      member + 1 >= static_cast<int64_t>(codes.firsts.size())) {
    Refuse("member ", member, " is no table of numbered rows of codes");
  }
  return codes.firsts[member + 1] - codes.firsts[member];
}

void ScoreRows(const Executor& executor, const Codes& codes,
               const Queries& queries, float* scores) {
  const int64_t rows = RowsToScore(codes, queries.member);
  for (int64_t first = 0; first < queries.count; first += kMostQueries) {
    const int64_t count = std::min(kMostQueries, queries.count - first);
    Scan(executor, codes, queries, first, count)
        .Run([&](int64_t, int64_t query, const Tables& tables, int64_t row,
                 int64_t size, const float* found) BHE_INLINE {
          for (int64_t q = 0; q < tables.count; ++q) {
            float* const to = scores + (first + query + q) * rows + row;
            for (int64_t i = 0; i < size; ++i)
              to[i] = found[i * tables.lanes + q];
          }
        });
  }
}

void BestRows(const Executor& executor, const Codes& codes,
              const Queries& queries, int64_t k, float* scores, int32_t* rows) {
  if (const int64_t most = RowsToScore(codes, queries.member);
      k < 1 || k > most)
    Refuse("k = ", k, " is impossible; use 1 to ", most);
  for (int64_t first = 0; first < queries.count; first += kMostQueries) {
    const int64_t count = std::min(kMostQueries, queries.count - first);
    const Scan scan(executor, codes, queries, first, count);
    // For each part, one for each query and for each spare lane.
    const int64_t stride = count + 2 * kLanes;
    std::vector<Best> best(scan.parts() * stride);
    std::vector<float> all_bars(best.size(), INFINITY);
    for (int64_t part = 0; part < scan.parts(); ++part)
      std::fill_n(&all_bars[part * stride], count, NAN);
    scan.Run([&](int64_t part, int64_t query, const Tables& tables, int64_t row,
                 int64_t size, const float* found) BHE_INLINE {
      float* const bars = &all_bars[part * stride + query];
      const int64_t lanes = tables.lanes, total = size * lanes;
      for (int64_t at = 0; at < total; at += kLanes) {
        if (at + kLanes <= total &&
            !(lanes == 1 ? AnyAbove<kLanes, 1>(found + at, bars)
                         : AnyAbove<kLanes, kLanes>(found + at, bars))) {
          continue;
        }
        for (int64_t i = at; i < std::min(at + kLanes, total); ++i) {
          const int64_t q = lanes == 1 ? 0 : i - at;
          if (q >= tables.count || found[i] <= bars[q]) continue;
          const int32_t own = row + (lanes == 1 ? i : at / kLanes);
          bars[q] = best[part * stride + query + q].Offer(k, {found[i], own});
        }
      }
    });
    for (int64_t q = 0; q < count; ++q) {
      std::vector<Found> all;
      for (int64_t part = 0; part < scan.parts(); ++part) {
        const std::vector<Found>& kept = best[part * stride + q].kept();
        all.insert(all.end(), kept.begin(), kept.end());
      }
      std::partial_sort(all.begin(), all.begin() + k, all.end());
      for (int64_t i = 0; i < k; ++i) {
        scores[(first + q) * k + i] = all[i].score;
        rows[(first + q) * k + i] = all[i].row;
      }
    }
  }
}

}  // namespace bhe
