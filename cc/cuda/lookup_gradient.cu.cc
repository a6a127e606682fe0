#include "cc/cuda/lookup_gradient.h"

#include "cc/core/base/hash.h"
#include "cc/cuda/grid.h"
#include "cc/cuda/job.h"
#include "cc/cuda/packs.h"
#include "cc/cuda/sums.h"

namespace bhe::cuda {
namespace {

// The lanes of a group cover this much of a row at a time. A key's upstream
// gradient is read once for each block, and a tile's strips stay in the cache.
constexpr int kStripBytes = 128;

// The fewest reads that a group takes, and so sums before a hot row's atomic.
constexpr int kShortestShare = 16;

constexpr int kBucketBits = 10;
constexpr int kBuckets = 1 << kBucketBits;
constexpr int32_t kNowhere = -1;

// A tile is a run of keys, and a read is one block of one of them. Atomics on
// one address take turns, so the tile's reads are first sorted into buckets by
// a hash of their row. Each group of lanes then takes an equal share of them,
// and sums each stretch of one row in registers. A hot row thus costs one
// atomic for a share, and a bucket that mixes rows only costs some more.
template <typename T, int kSize, typename Sink>
struct GradientKernel {
  using Vector = Pack<T, kSize>;

  struct Shared {
    // [blocks, tile_keys]
    int64_t starts[kTileRows];  // Of each read's row in the matrix.
    int32_t places[kTileRows];  // Of that row in the gradient.
    uint16_t ranks[kTileRows];  // Of the read in its bucket.
    // [tile_keys]
    int64_t sources[kThreads];  // Where each key's upstream gradient starts.
    T factors[kThreads];
    // The size of each bucket, and then where in `sorted` it starts.
    int32_t buckets[kBuckets];
    uint16_t sorted[kTileRows];  // block * kThreads + key
    int32_t num_sorted;
  };

  BHE_DEVICE void operator()(const Team<Shared>& team, int64_t tile) const {
    const int64_t first_key = tile * tile_keys;
    const int keys = Min(tile_keys, job.inputs.keys.count - first_key);
    // Another hash in each tile, so that two hot rows seldom share a bucket.
    const uint32_t multiplier = static_cast<uint32_t>(Fmix64(tile + 1)) | 1;
    const auto bucket_of = [=](uint32_t place) {
      return place * multiplier >> (32 - kBucketBits);
    };

    team.Each([=](int thread, Shared& shared) {
      for (int b = thread; b < kBuckets; b += kThreads) shared.buckets[b] = 0;
      if (thread == 0) shared.num_sorted = 0;
    });
    team.Each([=](int key, Shared& shared) {
      if (key >= keys) return;
      const int64_t i = first_key + key, bag = job.BagOf(i);
      shared.sources[key] = bag * job.output_dim;
      shared.factors[key] = job.Factor(i, bag);
      job.inputs.keys.ForEachRow(job.scheme, i, [&](int block, int64_t row) {
        const int read = block * tile_keys + key;
        const int32_t place = shared.places[read] = PlaceOf(row);
        if (place == kNowhere) return;
        shared.starts[read] = row * job.inputs.width;
        shared.ranks[read] = AtomicAdd(shared.buckets + bucket_of(place), 1);
      });
    });
    team.Each([=](int thread, Shared& shared) {
      int32_t size = 0;
      for (int b = thread; b < kBuckets; b += kThreads)
        size += shared.buckets[b];
      int32_t end = AtomicAdd(&shared.num_sorted, size) + size;
      for (int b = thread; b < kBuckets; b += kThreads)
        shared.buckets[b] = end -= shared.buckets[b];
    });
    team.Each([=](int key, Shared& shared) {
      for (int block = 0; key < keys && block < job.scheme.num_blocks();
           ++block) {
        const int read = block * tile_keys + key;
        if (shared.places[read] == kNowhere) continue;
        const int start = shared.buckets[bucket_of(shared.places[read])];
        shared.sorted[start + shared.ranks[read]] = block * kThreads + key;
      }
    });
    team.Each([=](int thread, Shared& shared) {
      const int share =
          Max(kShortestShare, (shared.num_sorted - 1) / lanes.groups() + 1);
      const int begin = lanes.group(thread) * share;
      const int end = Min(shared.num_sorted, begin + share);
      for (int64_t column = lanes.lane(thread) * kSize;
           begin < end && column < job.inputs.width;
           column += lanes.count() * kSize) {
        SumShare(begin, end, column, shared);
      }
    });
  }

  BHE_DEVICE int32_t PlaceOf(int64_t row) const {
    if (row == kMaskedRow) return kNowhere;
    if (rows.bitmap == nullptr) return row;
    const uint32_t lower = (1u << row % 32) - 1;
    return rows.marks_before[row / 32] +
           CountBits(rows.bitmap[row / 32] & lower);
  }

  BHE_DEVICE void SumShare(int begin, int end, int64_t column,
                           const Shared& shared) const {
    const int64_t width = job.inputs.width;
    const int64_t segment_width = job.segments > 1 ? width : 0;
    int32_t open = kNowhere;
    typename Sink::Run run = {};
    for (int first = begin; first < end; first += kLoadsInFlight) {
      int reads[kLoadsInFlight];
      Vector terms[kLoadsInFlight];
      BHE_UNROLL
      for (int j = 0; j < kLoadsInFlight; ++j) {
        reads[j] = shared.sorted[Min(first + j, end - 1)];
        terms[j] = Load<kSize>(upstream + shared.sources[reads[j] % kThreads] +
                               reads[j] / kThreads * segment_width + column);
      }
      BHE_UNROLL
      for (int j = 0; j < kLoadsInFlight; ++j) {
        if (first + j >= end) break;
        const int block = reads[j] / kThreads, key = reads[j] % kThreads;
        Vector term = terms[j] * Filled<kSize>(shared.factors[key]);
        for (int other = 0; job.product && other < job.scheme.num_blocks();
             ++other) {
          if (other == block) continue;
          term = term *
                 Load<kSize>(job.inputs.matrix +
                             shared.starts[other * tile_keys + key] + column);
        }
        const int32_t place = shared.places[block * tile_keys + key];
        if (place != open) {
          if (open != kNowhere) sink.Close(run, open * width + column);
          open = place;
          run = sink.Open(open * width + column);
        }
        sink.Add(run, term);
      }
    }
    sink.Close(run, open * width + column);
  }

  Job<T> job;
  GradientRows rows;
  Lanes lanes;
  int tile_keys;
  const T* upstream;
  Sink sink;
};

template <int kSize, typename T, typename Sink>
void SendTerms(const Stream& stream, const Job<T>& job,
               const GradientRows& rows, const T* upstream, const Sink& sink) {
  const Lanes lanes(job.inputs.width / kSize,
                    kStripBytes / (kSize * sizeof(T)));
  const int64_t keys = job.inputs.keys.count;
  const int64_t to_fill_team =
      CeilDiv(lanes.groups() * kShortestShare, job.scheme.num_blocks());
  const int tile_keys =
      Min(job.max_tile_keys(), Max(to_fill_team, keys / kEnoughTiles));
  Launch(stream, CeilDiv(keys, tile_keys),
         GradientKernel<T, kSize, Sink>{job, rows, lanes, tile_keys, upstream,
                                        sink});
}

template <int kSize, typename T>
void SumExactly(const Stream& stream, const Job<T>& job,
                const GradientRows& rows, const T* upstream, T* gradient) {
  using Sums = ExactSums<T, kSize>;
  const int64_t size = rows.size * job.inputs.width;
  int32_t* const magnitudes = stream.ZeroedScratch<int32_t>(size);
  SendTerms<kSize>(stream, job, rows, upstream,
                   Magnitudes<T, kSize>{magnitudes});

  const int64_t reads = job.inputs.keys.count * job.scheme.num_blocks();
  int term_bits = 62;
  while (reads > int64_t{1} << (62 - term_bits)) --term_bits;
  const Sums sums{magnitudes, term_bits,
                  stream.ZeroedScratch<typename Sums::Units>(size), gradient};
  SendTerms<kSize>(stream, job, rows, upstream, sums);
  ForEach(stream, size, sums);
}

}  // namespace

template <typename T>
void LookupGradient(const Stream& stream, const LookupPlan& plan,
                    const Inputs<T>& inputs, const GradientRows& rows,
                    const T* upstream, bool deterministic, T* gradient) {
  stream.Zero(gradient, rows.size * inputs.width * sizeof(T));
  if (rows.size == 0 || inputs.keys.count == 0 || inputs.bags.count == 0)
    return;
  const Job<T> job(stream, plan, inputs);
  WithPackSize<T>(
      inputs.width, {inputs.matrix, upstream, gradient}, [&](auto size) {
        constexpr int kSize = decltype(size)::value;
        deterministic ? SumExactly<kSize>(stream, job, rows, upstream, gradient)
                      : SendTerms<kSize>(stream, job, rows, upstream,
                                         FloatSums<T, kSize>{gradient});
      });
}

template void LookupGradient(const Stream&, const LookupPlan&,
                             const Inputs<float>&, const GradientRows&,
                             const float*, bool, float*);
template void LookupGradient(const Stream&, const LookupPlan&,
                             const Inputs<double>&, const GradientRows&,
                             const double*, bool, double*);

}  // namespace bhe::cuda
