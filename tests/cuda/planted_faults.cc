// Kernels with the faults that the simulated GPUs are there to catch. Each runs
// in a process of its own, beside a twin without the fault.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cc/cuda/grid.h"
#include "tests/cc/check.h"
#include "tests/cuda/device.h"

namespace bhe::cuda {
namespace {

using testing::Device;

template <typename Body>
bool IsCaught(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    CHECK(std::freopen("/dev/null", "w", stderr) != nullptr);
    body();
    std::exit(0);  // The thread sanitizer changes this if it saw a race.
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  return status != 0;
}

TEST(HostCodeThatReadsDeviceMemoryIsCaught) {
  for (const bool direct : {false, true}) {
    CHECK(direct == IsCaught([&] {
            Device device;
            int32_t* const value = device.New<int32_t>(1);
            ForEach(device.stream(), 1, [=](int64_t) { *value = 7; });
            if ((direct ? *value : device.stream().Fetch(value)) != 7)
              std::abort();
          }));
  }
}

#ifdef BHE_THREADED_GRID

TEST(ThreadsThatAddWithoutAnAtomicAreCaught) {
  // The threads of one team, and then one thread from each of two teams.
  for (const int stride : {1, kThreads}) {
    for (const bool plain : {false, true}) {
      CHECK(plain == IsCaught([&] {
              Device device;
              int32_t* const sum = device.stream().ZeroedScratch<int32_t>(1);
              ForEach(device.stream(), stride > 1 ? 2 * kThreads : kThreads,
                      [=](int64_t i) {
                        if (i % stride != 0) return;
                        plain ? ++*sum : AtomicAdd(sum, 1);
                      });
            }));
    }
  }
}

// Each thread takes its neighbour's value through shared memory.
struct SwapKernel {
  struct Shared {
    int32_t values[kThreads];
  };

  void operator()(const Team<Shared>& team, int64_t) const {
    team.Each([=](int thread, Shared& shared) {
      shared.values[thread] = thread;
      if (!barrier) output[thread] = shared.values[thread ^ 1];
    });
    team.Each([=](int thread, Shared& shared) {
      if (barrier) output[thread] = shared.values[thread ^ 1];
    });
  }

  bool barrier;
  int32_t* output;
};

TEST(ThreadsThatSkipABarrierAreCaught) {
  for (const bool barrier : {false, true}) {
    CHECK(!barrier == IsCaught([&] {
      Device device;
      Launch(device.stream(), 1,
             SwapKernel{barrier, device.New<int32_t>(kThreads)});
    }));
  }
}

#endif

}  // namespace
}  // namespace bhe::cuda
