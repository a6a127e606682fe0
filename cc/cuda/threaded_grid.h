// A grid of real threads, on which the thread sanitizer finds a missing atomic
// or barrier. Include grid.h, which explains it.
//
// Two teams run at once, and nothing orders them. Each is played by a few
// threads of the host, which all run the kernel and meet at its barriers. A
// phase deals the team's threads to them afresh, so any two get to overlap.
#ifndef BHE_CUDA_THREADED_GRID_H_
#define BHE_CUDA_THREADED_GRID_H_

#include <pthread.h>

#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#include "cc/core/base/hash.h"
#include "cc/cuda/simulated_memory.h"

#define BHE_DEVICE
#define BHE_UNROLL

namespace bhe::cuda {

inline constexpr int kTeamsAtOnce = 2, kPlayers = 3;

// What the players of one team have in common.
template <typename Shared>
struct Stage {
  Stage() {
    for (auto& each : barriers) pthread_barrier_init(&each, nullptr, kPlayers);
  }
  ~Stage() {
    for (auto& each : barriers) pthread_barrier_destroy(&each);
  }

  // They take turns. With only one, the sanitizer would order a player that
  // wakes late after all that the others have done since.
  pthread_barrier_t barriers[2];
  bool votes[kPlayers];
  Shared shared;
};

// One player's view of its team.
template <typename Shared>
struct Team {
  template <typename Phase>
  void Each(const Phase& phase) const {
    const uint64_t deal = Fmix64(meetings_);
    for (int thread = 0; thread < kThreads; ++thread) {
      if (static_cast<int>(Fmix64(deal + thread) % kPlayers) == player_)
        phase(thread, stage_->shared);
    }
    Meet();
  }
  template <typename Phase>
  bool Any(const Phase& phase) const {
    bool any = stage_->votes[player_] = false;
    Each([&](int thread, Shared& shared) {
      stage_->votes[player_] |= phase(thread, shared);
    });
    for (const bool vote : stage_->votes) any |= vote;
    Meet();
    return any;
  }

  void Meet() const {
    pthread_barrier_wait(&stage_->barriers[++meetings_ % 2]);
  }

  Stage<Shared>* stage_;
  int player_;
  mutable uint64_t meetings_;
};

template <typename Kernel>
void Launch(const Stream&, int64_t tiles, const Kernel& kernel) {
  using Shared = typename Kernel::Shared;
  static thread_local uint64_t launches = 0;
  const uint64_t seed = ++launches << 32;
  const SimulatedMemory::Access access;
  Stage<Shared> stages[kTeamsAtOnce];
  std::vector<std::thread> threads;
  for (int first = 0; first < kTeamsAtOnce && first < tiles; ++first) {
    for (int player = 0; player < kPlayers; ++player) {
      threads.emplace_back([=, &kernel, &stage = stages[first]] {
        const Team<Shared> team{&stage, player, seed};
        for (int64_t tile = first; tile < tiles; tile += kTeamsAtOnce) {
          if (player == 0) std::memset(&stage.shared, 0x7B, sizeof(Shared));
          team.Meet();
          kernel(team, tile);
        }
      });
    }
  }
  for (std::thread& thread : threads) thread.join();
}

inline int CountBits(uint32_t word) { return __builtin_popcount(word); }

// All are relaxed, as on a GPU, so that they order nothing else.
template <typename T>
T AtomicLoad(const T* from) {
  T value;
  __atomic_load(from, &value, __ATOMIC_RELAXED);
  return value;
}

// Returns the old value.
template <typename T, typename Change>
T AtomicChange(T* to, const Change& change) {
  T old = AtomicLoad(to), changed;
  do {
    changed = change(old);
  } while (!__atomic_compare_exchange(to, &old, &changed, true,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

inline void AtomicOr(uint32_t* to, uint32_t bits) {
  AtomicChange(to, [=](uint32_t old) { return old | bits; });
}

inline void AtomicMax(int32_t* to, int32_t value) {
  AtomicChange(to, [=](int32_t old) { return old > value ? old : value; });
}

template <typename T>
T AtomicAdd(T* to, T value) {
  return AtomicChange(to, [=](T old) { return old + value; });
}

template <typename T, int kSize>
void AtomicAddPack(T* to, const Pack<T, kSize>& pack) {
  for (int i = 0; i < kSize; ++i) AtomicAdd(to + i, pack.values[i]);
}

}  // namespace bhe::cuda

#endif  // BHE_CUDA_THREADED_GRID_H_
