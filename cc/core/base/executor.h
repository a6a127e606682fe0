// Where the core's loops run: which vector instructions, and whose threads.
// The core starts no thread of its own. No result depends on the executor.
#ifndef BHE_CORE_BASE_EXECUTOR_H_
#define BHE_CORE_BASE_EXECUTOR_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <new>
#include <utility>
#include <vector>

#include "cc/core/base/simd.h"

namespace bhe {

// The cost of a loop is counted in floats moved, with this much added for the
// fixed work of hashing a key or reaching a row.
inline constexpr int64_t kCostPerRow = 16;
// Finding a key in a hash table is two misses of the cache.
inline constexpr int64_t kCostPerFind = 8 * kCostPerRow;

// A list that several tasks have made, one part each.
template <typename T>
using Parts = std::vector<std::vector<T>>;

template <typename T>
int64_t SizeOf(const Parts<T>& parts) {
  int64_t size = 0;
  for (const std::vector<T>& part : parts) size += part.size();
  return size;
}

template <typename T>
std::vector<T> Join(Parts<T> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  std::vector<T> all;
  all.reserve(SizeOf(parts));
  for (const std::vector<T>& part : parts)
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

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

  // The same for tasks that may run out of memory. It then throws, once the
  // others are done.
  template <typename Task>
  void RunAllocating(int64_t count, int threads, const Task& task) const {
    std::atomic<bool> ran_out = false;
    Run(count, threads, [&](int64_t index) {
      try {
        task(index);
      } catch (const std::bad_alloc&) {
        ran_out = true;
      }
    });
    if (ran_out) throw std::bad_alloc();
  }

  // Covers [0, count) with calls of `range(begin, end)`, in the same way. A
  // range has at least `least` items, unless that would leave a thread idle.
  template <typename Range>
  void ForRanges(int64_t count, double cost_per_item, const Range& range,
                 int64_t least = 1) const {
    RunRanges(count, cost_per_item, least, std::cref(range));
  }

  // Calls `visit(i, results)` for each i below `count`, and returns all that it
  // appended, in the order of i.
  template <typename Result, typename Visit>
  std::vector<Result> Collect(int64_t count, double cost_per_item,
                              const Visit& visit) const {
    const int threads = ThreadsFor(count * cost_per_item);
    const int64_t size = RangeSize(count, threads);
    return Join(InParts<Result>(
        (count + size - 1) / size, threads, [&](int64_t part, auto& results) {
          const int64_t end = std::min(count, (part + 1) * size);
          for (int64_t i = part * size; i < end; ++i) visit(i, results);
        }));
  }
  // Calls `task(index, results)` for each index, and returns each one's
  // results.
  template <typename Result, typename Task>
  Parts<Result> InParts(int64_t count, int threads, const Task& task) const {
    Parts<Result> parts(count);
    RunAllocating(count, threads, [&](int64_t index) {
      std::vector<Result> results;  // Not in a cache line with the other parts.
      task(index, results);
      parts[index] = std::move(results);
    });
    return parts;
  }

 private:
  void RunTasks(int64_t count, int threads,
                const std::function<void(int64_t)>& task) const;
  void RunRanges(int64_t count, double cost_per_item, int64_t least,
                 const std::function<void(int64_t, int64_t)>& range) const;

  Isa isa_;
  int max_threads_;
  Schedule schedule_;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_EXECUTOR_H_
