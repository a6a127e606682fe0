#include "cc/cuda/gradient_rows.h"

#include "cc/cuda/grid.h"

namespace bhe::cuda {
namespace {

// A GPU writes and reads this much in a few microseconds, less than a wait.
constexpr int64_t kSmallTableBytes = 4 << 20;

// Replaces each number by the sum of those before it in its tile.
struct ScanKernel {
  static constexpr int kPerThread = 8;
  static constexpr int kTile = kThreads * kPerThread;
  static constexpr int kGroup = 16;

  struct Shared {
    int32_t of_thread[kThreads];
    int32_t of_group[kThreads / kGroup];
  };

  BHE_DEVICE static int32_t Sum(const int32_t* values, int64_t begin,
                                int64_t end) {
    int32_t sum = 0;
    for (int64_t i = begin; i < end; ++i) sum += values[i];
    return sum;
  }

  BHE_DEVICE int64_t Begin(int64_t tile, int thread) const {
    return Min(count, tile * kTile + thread * kPerThread);
  }

  BHE_DEVICE void operator()(const Team<Shared>& team, int64_t tile) const {
    team.Each([=](int thread, Shared& shared) {
      shared.of_thread[thread] =
          Sum(numbers, Begin(tile, thread), Begin(tile, thread + 1));
    });
    team.Each([=](int thread, Shared& shared) {
      if (thread >= kThreads / kGroup) return;
      shared.of_group[thread] =
          Sum(shared.of_thread, thread * kGroup, (thread + 1) * kGroup);
    });
    team.Each([=](int thread, Shared& shared) {
      const int group = thread / kGroup;
      int32_t sum = Sum(shared.of_group, 0, group) +
                    Sum(shared.of_thread, group * kGroup, thread);
      for (int64_t i = Begin(tile, thread); i < Begin(tile, thread + 1); ++i) {
        const int32_t number = numbers[i];
        numbers[i] = sum;
        sum += number;
      }
      if (thread == kThreads - 1) of_tile[tile] = sum;
    });
  }

  int32_t* numbers;
  int64_t count;
  int32_t* of_tile;
};

// Replaces each number by the sum of all before it.
void Scan(const Stream& stream, int32_t* numbers, int64_t count) {
  const int64_t tiles = CeilDiv(count, ScanKernel::kTile);
  int32_t* const of_tile = stream.Scratch<int32_t>(tiles);
  Launch(stream, tiles, ScanKernel{numbers, count, of_tile});
  if (tiles == 1) return;
  Scan(stream, of_tile, tiles);
  ForEach(stream, count, [=] BHE_DEVICE(int64_t i) {
    numbers[i] += of_tile[i / ScanKernel::kTile];
  });
}

}  // namespace

GradientRows GradientRows::Read(const Stream& stream, const RowScheme& scheme,
                                const Keys& keys) {
  // The last word stays empty, so that the number before it is the total.
  const int64_t words = CeilDiv(scheme.num_rows(), 32) + 1;
  uint32_t* const bitmap = stream.ZeroedScratch<uint32_t>(words);
  int32_t* const before = stream.Scratch<int32_t>(words);
  ForEach(stream, keys.count, [=] BHE_DEVICE(int64_t i) {
    keys.ForEachRow(scheme, i, [=](int, int64_t row) {
      // Looking first spares a hot row its atomics; a stale word only adds one.
      const uint32_t bit = 1u << (row & 31);
      if (row != kMaskedRow && !(AtomicLoad(bitmap + row / 32) & bit))
        AtomicOr(bitmap + row / 32, bit);
    });
  });
  ForEach(stream, words, [=] BHE_DEVICE(int64_t word) {
    before[word] = CountBits(bitmap[word]);
  });
  Scan(stream, before, words);
  return {stream.Fetch(before + words - 1), scheme.num_rows(), bitmap, before};
}

GradientRows GradientRows::Cheapest(const Stream& stream,
                                    const RowScheme& scheme, const Keys& keys,
                                    int64_t row_bytes) {
  if (keys.count == 0) return All(0);
  const int64_t reads = keys.count * scheme.num_blocks();
  return scheme.num_rows() <= Max(reads, kSmallTableBytes / row_bytes)
             ? All(scheme.num_rows())
             : Read(stream, scheme, keys);
}

void GradientRows::Write(const Stream& stream, int64_t* rows) const {
  if (bitmap == nullptr) {
    return ForEach(stream, size,
                   [=] BHE_DEVICE(int64_t row) { rows[row] = row; });
  }
  const GradientRows held = *this;
  ForEach(stream, CeilDiv(matrix_rows, 32), [=] BHE_DEVICE(int64_t word) {
    int64_t* to = rows + held.marks_before[word];
    for (uint32_t bits = held.bitmap[word]; bits != 0; bits &= bits - 1) {
      *to++ = word * 32 + CountBits((bits - 1) & ~bits);
    }
  });
}

}  // namespace bhe::cuda
