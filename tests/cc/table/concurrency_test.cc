// Many threads on one table. The thread sanitizer gives these their teeth.
#include <atomic>
#include <deque>
#include <numeric>

#include "cc/core/blocks/edit.h"
#include "cc/core/snapshot/delta.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

// Threads that each repeat some work, at least once, until they are stopped.
class Crowd {
 public:
  ~Crowd() { done_ = true; }

  template <typename Work>
  void Add(Work work) {
    threads_.push_back(std::async(std::launch::async, [this, work]() mutable {
      do work();
      while (!done_);
    }));
  }
  // Throws what any of them threw.
  void Stop() {
    done_ = true;
    for (std::future<void>& thread : threads_) thread.get();
  }

 private:
  std::atomic<bool> done_ = false;
  std::deque<std::future<void>> threads_;
};

TEST(ThreadsReadAndSaveBesideTraining) {
  const auto table = TableWith(GradedOptions(2, 3000));
  const auto follower = TableWith(GradedOptions(2, 3000));
  int64_t followed = 0;
  Crowd crowd;
  crowd.Add([&] {
    table->Read(
        [](const TableState& state) { CHECK(state.store.size() <= 3000); });
  });
  crowd.Add([&] {
    const std::string bytes = Save(*table, 4096);
    const auto copy = TableWith(GradedOptions(2, 3000));
    Load(*copy, bytes);
    CHECK(Save(*copy, 4096) == bytes);
  });
  const auto follow = [&] {
    int64_t step;
    followed = ApplyDelta(*follower, WriteDelta(*table, followed, step));
  };
  crowd.Add(follow);
  Train(WithThreads(ActiveIsa(), 2), *table, 60, 2000);
  crowd.Stop();
  follow();
  CHECK(Save(*follower) == Save(*table));
  const auto alone = TableWith(GradedOptions(2, 3000));
  Train(Executor(ActiveIsa()), *alone, 60, 2000);
  CHECK(Save(*alone) == Save(*table));
}

TEST(ThreadsLookUpCommitFoldEvictAndSaveAtOnce) {
  TableOptions graded =
      GradedOptions(16, EvictionOptions{3000, /*steps_to_live=*/5});
  graded.num_shards = 2;
  for (const TableOptions& options : {graded, BudgetedOptions(16, 4000)}) {
    const auto table = TableWith(options);
    std::vector<int64_t> keys(4000), blocks(keys.size());
    std::iota(keys.begin(), keys.end(), 0);
    for (int64_t& key : keys) key = Fmix64(key);
    TableBatch batch{{keys.data(), 4000}, Combiner::kNone, {4000, nullptr, 1}};
    std::vector<float> output(keys.size() * options.width());
    const std::vector<float> ones(output.size(), 1);

    Crowd crowd;
    crowd.Add([&] {
      table->Read([&](const TableState& state) {
        LookupInTable(WithThreads(ActiveIsa(), 2), state, batch, output.data(),
                      blocks.data());
      });
    });
    crowd.Add([&] {
      const auto copy = TableWith(options);
      Load(*copy, Save(*table, 4096));
      CheckStructure(*copy);
    });
    if (!HasBudget(options)) {
      crowd.Add([&, edit = batch, two = int64_t{2}]() mutable {
        const Executor executor = WithThreads(ActiveIsa(), 2);
        edit.blocknums = &two;
        edit.blocknums_stride = 0;
        table->Write([&](TableState& state) {
          Upsert(executor, edit, ones.data(), nullptr, state);
        });
        table->Write([&](TableState& state) { Evict(executor, state); });
        table->Write([&](TableState& state) { Remove(&keys[9], 900, state); });
      });
    }
    // Fewer than the commits that a pending gradient is sure to outlast.
    constexpr int kSteps = 12;
    const auto train = [&] {
      Train(WithThreads(ActiveIsa(), 2), *table, kSteps, 6000);
    };
    auto second = std::async(std::launch::async, train);
    train();
    second.get();
    crowd.Stop();
    CheckStructure(*table);
    table->Read([](const TableState& state) {
      CHECK(state.step == 2 * kSteps && state.evictions > 0);
    });
  }
}

}  // namespace
}  // namespace bhe
