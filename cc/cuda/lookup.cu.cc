#include "cc/cuda/lookup.h"

#include "cc/cuda/grid.h"
#include "cc/cuda/job.h"
#include "cc/cuda/packs.h"

namespace bhe::cuda {
namespace {

// A tile is a run of bags. In each round the next `round_keys` keys of every
// bag are staged, one on each thread, and then each group of lanes adds up some
// of the bags. Unpooled keys are bags of one, and take one round.
template <typename T, int kSize>
struct LookupKernel {
  using Vector = Pack<T, kSize>;

  struct Shared {
    // [blocks, tile_bags * round_keys]: where in the matrix each row starts.
    // Negative if the key reads none.
    int64_t starts[kTileRows];
    T factors[kThreads];
  };

  BHE_DEVICE void operator()(const Team<Shared>& team, int64_t tile) const {
    const int64_t first_bag = tile * tile_bags;
    const int bags = Min(tile_bags, job.inputs.bags.count - first_bag);
    bool more = true;
    for (int64_t done = 0; more; done += round_keys) {
      more = team.Any([=](int thread, Shared& shared) {
        return thread < bags * round_keys &&
               Stage(first_bag, done, thread, shared);
      });
      team.Each([=](int thread, Shared& shared) {
        job.product ? AddRound<true>(first_bag, bags, done, thread, shared)
                    : AddRound<false>(first_bag, bags, done, thread, shared);
      });
    }
  }

  // Returns whether the bag of `slot` has keys for another round.
  BHE_DEVICE bool Stage(int64_t first_bag, int64_t done, int slot,
                        Shared& shared) const {
    const int slots = tile_bags * round_keys;
    const int64_t bag = first_bag + slot / round_keys;
    const int64_t i = job.FirstKey(job.inputs, bag) + done + slot % round_keys;
    const int64_t end = job.FirstKey(job.inputs, bag + 1);
    if (i < end) {
      shared.factors[slot] = job.Factor(i, bag);
      job.inputs.keys.ForEachRow(job.scheme, i, [&](int block, int64_t row) {
        shared.starts[block * slots + slot] = row * job.inputs.width;
      });
    } else {
      for (int s = 0; s < job.segments; ++s)
        shared.starts[s * slots + slot] = -1;
    }
    return i + round_keys < end;
  }

  template <bool kProduct>
  BHE_DEVICE void AddRound(int64_t first_bag, int bags, int64_t done,
                           int thread, const Shared& shared) const {
    const int slots = tile_bags * round_keys;
    const int64_t width = job.inputs.width;
    for (int64_t column = lanes.lane(thread) * kSize; column < job.output_dim;
         column += lanes.count() * kSize) {
      const int segment = job.segments > 1 ? column / width : 0;
      const T* const matrix = job.inputs.matrix + (column - segment * width);
      const int64_t* const starts = shared.starts + segment * slots;
      for (int bag = lanes.group(thread); bag < bags; bag += lanes.groups()) {
        T* const to = output + (first_bag + bag) * job.output_dim + column;
        Vector sum = done == 0 ? Filled<kSize>(T{0}) : Load<kSize>(to);
        for (int slot = bag * round_keys; slot < (bag + 1) * round_keys;
             ++slot) {
          if (starts[slot] < 0) continue;
          sum = sum + Fuse<kProduct>(matrix, starts + slot, slots) *
                          Filled<kSize>(shared.factors[slot]);
        }
        Store(to, sum);
      }
    }
  }

  template <bool kProduct>
  BHE_DEVICE Vector Fuse(const T* matrix, const int64_t* starts,
                         int stride) const {
    const int blocks = job.segments > 1 ? 1 : job.scheme.num_blocks();
    const Vector neutral = Filled<kSize>(T{kProduct});
    Vector fused = neutral;
    for (int first = 0; first < blocks; first += kLoadsInFlight) {
      Vector rows[kLoadsInFlight];
      BHE_UNROLL
      for (int j = 0; j < kLoadsInFlight; ++j) {
        rows[j] = first + j < blocks
                      ? Load<kSize>(matrix + starts[(first + j) * stride])
                      : neutral;
      }
      BHE_UNROLL
      for (const Vector& row : rows)
        fused = kProduct ? fused * row : fused + row;
    }
    return fused;
  }

  Job<T> job;
  Lanes lanes;
  int tile_bags;
  int round_keys;
  T* output;
};

}  // namespace

template <typename T>
void Lookup(const Stream& stream, const LookupPlan& plan,
            const Inputs<T>& inputs, T* output) {
  const int64_t bags = inputs.bags.count;
  if (bags == 0) return;
  const Job<T> job(stream, plan, inputs);
  WithPackSize<T>(inputs.width, {inputs.matrix, output}, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    const Lanes lanes(job.output_dim / kSize, kThreads);
    // Every group gets a bag before any bag gets a second key in a round.
    const int slots = job.max_tile_keys();
    const int fewest_bags = Min(bags, Min(slots, lanes.groups()));
    const int round_keys =
        Max(1, Min(CeilDiv(inputs.keys.count, bags), slots / fewest_bags));
    const int tile_bags =
        Max(fewest_bags, Min(slots / round_keys, bags / kEnoughTiles));
    Launch(stream, CeilDiv(bags, tile_bags),
           LookupKernel<T, kSize>{job, lanes, tile_bags, round_keys, output});
  });
}

template void Lookup(const Stream&, const LookupPlan&, const Inputs<float>&,
                     float*);
template void Lookup(const Stream&, const LookupPlan&, const Inputs<double>&,
                     double*);

}  // namespace bhe::cuda
