// What a table with a budget promises. The Python tests check its numbers.
#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/lessons.h"
#include "cc/core/budget/warm_start.h"
#include "tests/cc/allocator.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

std::unique_ptr<Table> WithBudget(int64_t width, int64_t memory) {
  return TableWith(BudgetedOptions(width, memory));
}

bool HasNarrowRows(Table& table) {
  return table.Read([](const TableState& state) {
    return state.policy_as<BudgetPolicy>()->shared.narrow.rows > 0;
  });
}

TEST(ABudgetHoldsAfterEveryStep) {
  for (const int64_t width : {1, 2, 5, 16, 300}) {
    for (const int64_t spare : {0, 1, 777, 30000}) {
      const int64_t memory = MinMemory(width) + spare;
      const auto table = WithBudget(width, memory);
      for (int64_t count = 2; count < 4000; count *= 2) {
        Train(Executor(ActiveIsa()), *table, 1, count);
        table->Read([&](const TableState& state) {
          const auto& budget = *state.policy_as<BudgetPolicy>();
          CHECK(budget.FrozenBytes(state.store,
                                   budget.FinestBits(state.store)) <= memory);
        });
      }
    }
  }
}

TEST(ThreadsAndInstructionSetsChangeNoBitOfABudget) {
  for (int kind = 1; kind <= 8; ++kind) {
    const auto run = [&](const Executor& executor) {
      const auto table = WithBudget(kind % 7 * 7 + 3, kind % 2 ? 2000 : 40000);
      Train(executor, *table, 4, 12000, RuleKind(kind));
      CHECK(HasNarrowRows(*table) == kind % 2);
      return Save(*table);
    };
    const std::string expected = run(Executor(Isa::kPortable));
    for (const Isa isa : SupportedIsas())
      CHECK(run(WithThreads(isa, 5)) == expected);
  }
}

TEST(EveryDamagedSnapshotOfABudgetIsRefused) {
  const auto table = WithBudget(1, 272), other = WithBudget(1, 272);
  Train(Executor(Isa::kPortable), *table, 8, 200, RuleKind::kAdagrad);
  CHECK(HasNarrowRows(*table));
  const std::string good = Save(*table, 200), before = Save(*other);
  for (size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1 << at % 8;
    CHECK_REFUSES("unchanged", Load(*other, flipped));
    CHECK_REFUSES("unchanged", Load(*other, good.substr(0, at)));
  }
  CHECK(Save(*other) == before);
  Load(*other, good);
  CHECK(Save(*other, 200) == good);
}

TEST(NarrowRowsCoverThePlacesInOrderAndGrowWithNoChange) {
  for (const int64_t places : {2, 6, 10, 64, 102}) {
    SharedRows shared;
    shared.wide = SharedMatrix(kWideCodebooks, 2, 1, SlotCount());
    std::vector<float> before(300);
    for (int64_t rows = 2; rows <= 3 * places; rows += 2) {
      shared.ResizeNarrow(rows, places, {});
      const NarrowMap& map = shared.narrow_map;
      CHECK(map.rows() == rows && map.FirstPlace(rows) == map.places());
      for (int64_t row = 0; row < rows; ++row) {
        CHECK(map.RowAt(map.FirstPlace(row)) == row);
        CHECK(map.RowAt(map.FirstPlace(row + 1) - 1) == row);
      }
      std::vector<int64_t> trained;
      shared.ForEachNarrowRow([&](int64_t row) { trained.push_back(row); });
      CHECK(std::set(trained.begin(), trained.end()).size() == trained.size());
      for (int64_t key = 0; key < 300; ++key) {
        CHECK(trained[map.RowOf(key, key % 3)] ==
              shared.NarrowRow(key, key % 3));
        float now;
        shared.Read(key, 0, 1, &now);
        CHECK(now == before[key]);
      }
      for (int64_t r = 0; r < shared.narrow.rows; ++r)
        *shared.narrow.row(r) += r % 7;
      for (int64_t key = 0; key < 300; ++key)
        shared.Read(key, 0, 1, &before[key]);
    }
  }
}

TEST(MergedNarrowRowsHoldTheMeanOverTheirPlaces) {
  SharedRows shared;
  shared.ResizeNarrow(102, 102, {});
  const auto at = [&](int64_t place) -> float& {
    return *shared.narrow.row(3 * shared.narrow_map.TrainedRowAt(place) + 1);
  };
  for (int64_t place = 0; place < 102; ++place) at(place) = place;
  for (const int64_t rows : {100, 52, 38, 6, 2}) {
    shared.ResizeNarrow(rows, 102, {});
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = shared.narrow_map.FirstPlace(row);
      const int64_t last = shared.narrow_map.FirstPlace(row + 1) - 1;
      CHECK(std::abs(at(first) - (first + last) / 2.) < 1e-4);
    }
  }
}

TEST(ALessonIsLearntAsFarAsTheOtherReadersAllow) {
  for (const double others : {0., 3., 27.}) {
    SharedRows shared;
    shared.wide = SharedMatrix(kWideCodebooks, 2, 1, SlotCount());
    shared.ResizeNarrow(100, 100, {});
    TeachNarrowRows(Executor(), {{7, 1, 6}}, 100 * others, shared);
    float read;
    shared.Read(7, 0, 1, &read);
    CHECK(std::abs(read - 6 * 3 / (3 + others)) < 1e-3);
  }
}

TEST(ACensusEstimatesRecurringKeysAmongManyOthers) {
  Census census(1 << 20);
  for (int64_t i = 0; i < 900000; ++i)
    census.Add(Fmix64(i % 3 == 0 ? i / 3 % 30000 : 30000 + i), 1);
  CHECK(std::abs(census.Occurrences(0, 1) / 600000 - 1) < 0.1);
  CHECK(std::abs(census.Occurrences(9, 10) / 300000 - 1) < 0.35);
  CHECK(std::abs(census.gauges.firsts / 630000 - 1) < 0.1);
  census.Forget();
  CHECK(census.Occurrences(0, 1) > 0);
  census.Forget();
  CHECK(census.Occurrences(0, 1e9) == 0);
}

TEST(ResizingOrUpsertingKeepsTheBudgetEvenIfMemoryRunsOut) {
  std::vector<int64_t> keys(3000);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = Fmix64(i / 2 * 3);
  const std::vector<float> vectors(keys.size() * 5, 1);
  const auto start = WithBudget(5, 2000);
  Train(Executor(), *start, 3, 300);
  const std::string snapshot = Save(*start);
  for (const int64_t memory : {0, 336, 1999, 2001, 90000}) {
    for (int64_t allocations = 0, ran_out = true; ran_out; ++allocations) {
      const auto table = WithBudget(5, 2000), copy = WithBudget(5, 90000);
      Load(*table, snapshot);
      table->Write([&](TableState& state) {
        BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
        ran_out = RunsOut({allocations}, [&] {
          if (memory > 0) {
            budget.Resize(Executor(), memory, /*retrain=*/true, state);
          } else {
            WarmStart(Executor(), keys.data(), keys.size(), vectors.data(),
                      nullptr, state);
          }
        });
        if (ran_out) budget.Fit(Executor(), state);
        CHECK(budget.FrozenBytes(state.store, kFewestBits) <= budget.memory);
        CHECK(ran_out || memory == 0 || budget.memory == memory);
      });
      CheckStructure(*table);
      Load(*copy, Save(*table));
    }
  }
}

TEST(ShrinkingDependsOnNeitherThreadsNorTheLayoutOfTheStore) {
  const auto table = WithBudget(5, 90000), copy = WithBudget(5, 90000);
  Train(Executor(), *table, 20, 3000);
  Load(*copy, Save(*table));
  const auto shrink = [](Table& each, const Executor& executor) {
    each.Write([&](TableState& state) {
      BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
      const auto overreach = budget.Resize(executor, 400, false, state);
      CHECK(overreach &&
            !budget.Resize(executor, overreach->enough, false, state));
      CHECK(!budget.Resize(executor, 400, /*retrain=*/true, state));
    });
    CheckStructure(each);
    return Save(each);
  };
  CHECK(shrink(*table, Executor()) ==
        shrink(*copy, WithThreads(ActiveIsa(), 3)));
}

TEST(AFilterFindsEachKeyOrAnEarlierOneWithItsTag) {
  std::mt19937_64 random(1);
  for (const int tag_bits : {8, 16, 32}) {
    for (const int64_t count : {1, 2, 3, 7, 19, 37, 150, 20000}) {
      std::vector<int64_t> hashes(count);
      for (int64_t& hash : hashes) hash = random();
      const KeyFilter filter = PlaceKeys(hashes.data(), count, tag_bits);
      const int64_t buckets = BucketsFor(count);
      int64_t shadowed = 0;
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t bits = Hash(hashes[i], filter.salt);
        const uint32_t tag = std::max<uint64_t>(bits % (1ull << tag_bits), 1);
        const int64_t first = Scale(bits >> 32, buckets);
        const int64_t second =
            (Scale(tag * kTagFactor, buckets) + buckets - first) % buckets;
        int64_t owner = -1;
        for (int64_t k = 0; k < 2 * kCellsPerBucket; ++k) {
          const int64_t cell =
              (k % 2 ? second : first) * kCellsPerBucket + k / 2;
          if (filter.tags[cell] != tag) continue;
          CHECK(owner == -1 || owner == filter.owners[cell]);
          owner = filter.owners[cell];
        }
        CHECK(owner >= 0 && owner <= i);
        shadowed += owner < i;
      }
      CHECK(count < 1000 || shadowed <= 5 * count >> tag_bits);
    }
  }
}

}  // namespace
}  // namespace bhe
