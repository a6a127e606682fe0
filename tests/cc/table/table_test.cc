// What the table promises whatever its threads, shards and instruction set. The
// Python tests compare its numbers with a dict and with Keras.
#include "cc/core/table/table.h"

#include <random>

#include "cc/core/snapshot/delta.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

std::unique_ptr<Table> MakeTable(int64_t block_dim, int64_t shards = 1,
                                 ValueType type = ValueType::kFloat32,
                                 Part part = {}) {
  TableOptions options = GradedOptions(block_dim, 3000);
  options.num_shards = shards;
  options.value_type = type;
  options.part = part;
  return TableWith(options);
}

TEST(ThreadsShardsAndInstructionSetsChangeNoBit) {
  for (int kind = 1; kind <= 8; ++kind) {
    const auto run = [&](const Executor& executor, int shards) {
      const auto table = MakeTable(kind * 7 - 4, shards, ValueType(kind % 3));
      Train(executor, *table, 5, 12000, RuleKind(kind));
      return Save(*table);
    };
    const std::string expected = run(Executor(Isa::kPortable), 1);
    for (const Isa isa : SupportedIsas())
      CHECK(run(WithThreads(isa, 5), 3) == expected);
  }
}

TEST(EveryDamagedSnapshotIsRefused) {
  const Executor executor(Isa::kPortable);
  const auto table = MakeTable(1), other = MakeTable(1, 2);
  Train(executor, *table, 5, 6);
  std::mt19937_64 random(5);
  LookUpWithGradient(executor, *table, 4, random);
  const std::string good = Save(*table, 200), before = Save(*other);
  for (size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1 << at % 8;
    CHECK_REFUSES("unchanged", Load(*other, flipped));
    CHECK_REFUSES("unchanged", Load(*other, good.substr(0, at)));
  }
  CHECK_REFUSES("unchanged", Load(*other, good + good));
  CHECK(Save(*other) == before);
  Load(*other, good);
  CHECK(Save(*other, 200) == good);
}

TEST(EveryDamagedDeltaIsRefused) {
  const Executor executor(Isa::kPortable);
  const auto table = MakeTable(1), copy = MakeTable(1, 2);
  Train(executor, *table, 3, 8);
  const std::string before = Save(*table);
  Load(*copy, before);
  Train(executor, *table, 3, 4);
  int64_t step;
  const std::string good = WriteDelta(*table, 3, step);
  for (size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1 << at % 8;
    CHECK_REFUSES("unchanged", ApplyDelta(*copy, flipped));
    CHECK_REFUSES("unchanged", ApplyDelta(*copy, good.substr(0, at)));
  }
  CHECK(Save(*copy) == before);
  CHECK(ApplyDelta(*copy, good) == 6);
  CHECK(Save(*copy) == Save(*table));
}

TEST(PartsJoinIntoTheTableThatWasSplit) {
  const auto table = MakeTable(2);
  Train(Executor(Isa::kPortable), *table, 4, 4000);
  const auto split = [](const std::string& bytes, int64_t count) {
    std::vector<std::string> parts;
    for (int64_t index = 0; index < count; ++index) {
      const auto part = MakeTable(2, 1, ValueType::kFloat32, {index, count});
      Load(*part, bytes);
      parts.push_back(Save(*part, 4096));
    }
    return parts;
  };
  const std::string whole = Save(*table);
  const auto three = split(whole, 3);
  const auto two = split(three[0] + three[1] + three[2], 2);
  const auto joined = MakeTable(2, 3);
  CHECK_REFUSES("cut short", Load(*joined, three[0] + three[2]));
  CHECK_REFUSES("damaged", Load(*joined, two[1] + two[0]));
  CHECK_REFUSES("damaged", Load(*joined, two[0] + three[1]));
  Load(*joined, two[0] + two[1]);
  CHECK(Save(*joined) == whole);
}

}  // namespace
}  // namespace bhe
