// What a table with a budget promises. The Python tests check its numbers.
#include "cc/core/budget/frozen_size.h"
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
  for (int kind = 1; kind <= 6; ++kind) {
    const auto run = [&](const Executor& executor) {
      const auto table = WithBudget(kind * 7 - 4, kind % 2 ? 2000 : 40000);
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
