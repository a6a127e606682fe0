// Where the core's loops run: which vector instructions, and whose threads.
// The core starts no thread of its own. No result depends on the executor.
#ifndef BHE_CORE_BASE_EXECUTOR_H_
#define BHE_CORE_BASE_EXECUTOR_H_

#include <cstdint>
#include <functional>

#include "cc/core/base/simd.h"

namespace bhe {

// The cost of a loop is counted in floats moved, with this much added for the
// fixed work of hashing a key or reaching a row.
inline constexpr int64_t kCostPerRow = 16;
// Finding a key in a hash table is two misses of the cache.
inline constexpr int64_t kCostPerFind = 8 * kCostPerRow;

class Executor {
 public:
  // Runs a closure on another thread, at any later time.
  using Schedule = std::function<void(std::function<void()>)>;

  // `max_threads` counts the calling thread, which always works too.
  explicit Executor(Isa isa = Isa::kPortable, int max_threads = 1,
                    Schedule schedule = nullptr);

  Isa isa() const { return isa_; }

  // How many threads are worth waking for work of this cost.
  int ThreadsFor(double cost) const;

  // The items in each range, when `count` of them are shared among threads.
  static int64_t RangeSize(int64_t count, int threads);

  // Calls `task(0)` to `task(count - 1)` on up to `threads` threads, and
  // returns when all are done. Tasks must not throw, and then neither does
  // this: with no memory for helpers, the caller works alone.
  template <typename Task>
  void Run(int64_t count, int threads, const Task& task) const {
    RunTasks(count, threads, std::cref(task));  // A reference is not allocated.
  }

  // Covers [0, count) with calls of `range(begin, end)`, in the same way.
  template <typename Range>
  void ForRanges(int64_t count, double cost_per_item,
                 const Range& range) const {
    RunRanges(count, cost_per_item, std::cref(range));
  }

 private:
  void RunTasks(int64_t count, int threads,
                const std::function<void(int64_t)>& task) const;
  void RunRanges(int64_t count, double cost_per_item,
                 const std::function<void(int64_t, int64_t)>& range) const;

  Isa isa_;
  int max_threads_;
  Schedule schedule_;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_EXECUTOR_H_
