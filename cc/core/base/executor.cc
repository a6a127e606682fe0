#include "cc/core/base/executor.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

namespace bhe {
namespace {

// Some tens of microseconds, which is what it takes to wake a thread.
constexpr double kMinCostPerThread = 1 << 19;

constexpr std::chrono::microseconds kSpinTime{100};

// More ranges than threads, so that a thread that starts late takes fewer.
constexpr int64_t kRangesPerThread = 32;

// Threads claim tasks from a counter, so the caller never waits for a helper
// that has not started. Such a helper outlives the call, hence the shared
// ownership; it finds nothing to claim, and never touches `task`.
struct Job {
  Job(int64_t count, const std::function<void(int64_t)>* task)
      : count(count), task(task), unfinished(count) {}

  void Work() {
    for (int64_t index = next++; index < count; index = next++) {
      (*task)(index);
      if (--unfinished == 0) {
        const std::lock_guard<std::mutex> lock(mutex);
        finished.notify_one();
      }
    }
  }

  void Wait() {
    // A helper is usually about to finish, and waking up costs more than that.
    const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
    while (unfinished != 0 && std::chrono::steady_clock::now() < give_up) {
      std::this_thread::yield();
    }
    std::unique_lock<std::mutex> lock(mutex);
    finished.wait(lock, [this] { return unfinished == 0; });
  }

  const int64_t count;
  const std::function<void(int64_t)>* const task;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> unfinished;
  std::mutex mutex;
  std::condition_variable finished;
};

}  // namespace

Executor::Executor(Isa isa, int max_threads, Schedule schedule)
    : isa_(isa),
      max_threads_(std::max(max_threads, 1)),
      schedule_(std::move(schedule)) {}

int Executor::ThreadsFor(double cost) const {
  return static_cast<int>(
      std::clamp<double>(cost / kMinCostPerThread, 1, max_threads_));
}

int64_t Executor::RangeSize(int64_t count, int threads) {
  const int64_t ranges = threads == 1 ? 1 : threads * kRangesPerThread;
  return std::max<int64_t>((count + ranges - 1) / ranges, 1);
}

void Executor::RunTasks(int64_t count, int threads,
                        const std::function<void(int64_t)>& task) const {
  std::shared_ptr<Job> job;
  try {
    for (int64_t helper = 1; helper < std::min<int64_t>(threads, count);
         ++helper) {
      if (job == nullptr) job = std::make_shared<Job>(count, &task);
      schedule_([job] { job->Work(); });
    }
  } catch (const std::bad_alloc&) {
    // Fewer helpers will do.
  }
  if (job == nullptr) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  job->Work();
  job->Wait();
}

void Executor::RunRanges(
    int64_t count, double cost_per_item, int64_t least,
    const std::function<void(int64_t, int64_t)>& range) const {
  if (count == 0) return;
  const int threads = ThreadsFor(count * cost_per_item);
  if (threads == 1) return range(0, count);
  const int64_t each = std::max<int64_t>(count / threads / least, 1);
  const int64_t size =
      std::max(RangeSize(count, threads), (count - 1) / (threads * each) + 1);
  Run((count - 1) / size + 1, threads, [&](int64_t index) {
    range(index * size, std::min(count, (index + 1) * size));
  });
}

}  // namespace bhe
