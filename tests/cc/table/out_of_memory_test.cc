// Each allocation of an operation fails in turn.
#include <algorithm>

#include "cc/core/blocks/edit.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/snapshot/delta.h"
#include "tests/cc/allocator.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

const Executor kAlone;

int64_t StepOf(const Table& table) {
  return table.Read([](const TableState& state) { return state.step; });
}

// The first block of each of the keys that training draws from.
std::vector<float> Values(const Table& table) {
  const int64_t width = table.options().block_dim;
  std::vector<float> values(9000 * width);
  table.Read([&](const TableState& state) {
    for (int64_t i = 0; i < 9000; ++i) {
      const int64_t key = Fmix64(i);
      Row row;
      state.store.Find(&key, 1, &row);
      state.Read(key, row, width, &values[i * width]);
    }
  });
  return values;
}

void RunOutInEachCommit(int64_t large_from) {
  TableOptions graded = GradedOptions(2, {500}, 1);
  graded.num_shards = 2;
  for (TableOptions options : {graded, BudgetedOptions(8, 2000)}) {
    options.large_from = large_from;
    int refused = 0, taken = 0;
    for (const int steps : {0, 3}) {
      for (int64_t allocations = 0;; ++allocations) {
        const auto table = TableWith(options), copy = TableWith(options);
        Train(kAlone, *table, steps, 200);
        Load(*copy, Save(*table));
        std::mt19937_64 random(7), same(7);
        const auto receipt = LookUpWithGradient(kAlone, *table, 2000, random);
        const auto for_copy = LookUpWithGradient(kAlone, *copy, 2000, same);
        const std::vector<float> values = Values(*table);
        if (!RunsOut({allocations}, [&] { Commit(kAlone, *table, receipt); }))
          break;
        CheckStructure(*table);
        if (StepOf(*table) == steps) {
          ++refused;
          CHECK(Values(*table) == values);
          Commit(kAlone, *table, receipt);
          Commit(kAlone, *copy, for_copy);
          // A budget may have counted the keys twice.
          CHECK(HasBudget(options) || Save(*table) == Save(*copy));
          continue;
        }
        ++taken;
        CHECK_REFUSES("no longer holds", Commit(kAlone, *table, receipt));
        if (HasBudget(options)) {
          Load(*copy, Save(*table));
          copy->Read([&](const TableState& state) {
            const auto& budget = *state.policy_as<BudgetPolicy>();
            CHECK(budget.FrozenBytes(state.store, kFewestBits) <=
                  budget.memory);
          });
        } else {
          Commit(kAlone, *copy, for_copy);  // A copy whose fold was whole.
          Train(kAlone, *table, 1, 200);
          int64_t step;
          ApplyDelta(*copy, WriteDelta(*table, steps + 1, step));
          CHECK(Save(*copy) == Save(*table));
        }
      }
    }
    CHECK(refused > 10 && taken > 10);
  }
}

TEST(ACommitThatRunsOutIsTakenWholeOrNotAtAll) {
  RunOutInEachCommit(TableOptions().large_from);
}

TEST(ACommitThatRunsOutInALargeTableIsTakenWholeOrNotAtAll) {
  RunOutInEachCommit(50);
}

TEST(AnUpsertOrALoadThatRunsOutChangesNoKey) {
  const auto table = TableWith(GradedOptions(2, 5000));
  const auto larger = TableWith(GradedOptions(2, 5000));
  Train(kAlone, *table, 3, 100);
  Train(kAlone, *larger, 3, 1000);
  std::vector<int64_t> keys(2000);
  std::generate(keys.begin(), keys.end(),
                [i = 0]() mutable { return Fmix64(i++); });
  const std::vector<float> ones(keys.size() * 6, 1);
  const int64_t blocks = 2;
  const TableBatch batch{{keys.data(), 2000}, {}, {}, nullptr, &blocks, 0};
  const std::string snapshot = Save(*larger);
  const std::function<void()> changes[] = {
      [&] {
        table->Write([&](TableState& state) {
          Upsert(kAlone, batch, ones.data(), nullptr, state);
        });
      },
      [&] { Load(*table, snapshot); }};
  for (const auto& change : changes) {
    const std::string before = Save(*table);
    int64_t allocations = 0;
    while (RunsOut({allocations++}, change)) CHECK(Save(*table) == before);
    CHECK(allocations > 5 && Save(*table) != before);
  }
}

TEST(RemovingKeysNeedsNoMemory) {
  const auto table = TableWith(GradedOptions(2, 500));
  const auto copy = TableWith(table->options());
  Train(kAlone, *table, 3, 100);
  Load(*copy, Save(*table));
  table->Write([](TableState& state) {
    const std::vector<int64_t> keys = state.store.SortedKeys();
    CHECK(!RunsOut({0}, [&] { Remove(keys.data(), keys.size(), state); }));
    CHECK(state.store.size() == 0);
  });
  int64_t step;
  ApplyDelta(*copy, WriteDelta(*table, 3, step));
  CHECK(Save(*copy) == Save(*table));
}

TEST(ADeltaThatRunsOutCanBeAppliedAgain) {
  const auto table = TableWith(GradedOptions(2, 500));
  Train(kAlone, *table, 3, 100);
  const std::string start = Save(*table);
  Train(kAlone, *table, 4, 400);
  int64_t step;
  const std::string delta = WriteDelta(*table, 3, step);
  for (int64_t allocations = 0;; ++allocations) {
    const auto copy = TableWith(table->options());
    Load(*copy, start);
    const bool failed =
        RunsOut({allocations}, [&] { ApplyDelta(*copy, delta); });
    CheckStructure(*copy);
    if (failed) ApplyDelta(*copy, delta);
    CHECK(Save(*copy) == Save(*table));
    if (!failed) break;
  }
}

TEST(WithNoMemoryForHelpersTheCallerWorksAlone) {
  for (int64_t allocations = 0; allocations < 12; ++allocations) {
    const Executor executor = WithThreads(ActiveIsa(), 3);
    std::vector<int> calls(1000);
    CHECK(!RunsOut({allocations}, [&] {
      executor.ForRanges(1000, 1e9, [&](int64_t begin, int64_t end) {
        while (begin < end) ++calls[begin++];
      });
    }));
    CHECK(calls == std::vector<int>(1000, 1));
  }
}

}  // namespace
}  // namespace bhe
