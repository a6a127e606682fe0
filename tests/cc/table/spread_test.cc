// Work that a large table spreads over steps gives what it would give at once.
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "cc/core/blocks/edit.h"
#include "cc/core/blocks/explicit_policy.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/snapshot/delta.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

const Executor kAlone;

// Skewed keys that drift, of which a third may never come again.
std::vector<int64_t> KeysOfStep(int64_t step, int64_t count) {
  std::mt19937_64 random(step);
  std::vector<int64_t> keys(count);
  for (int64_t& key : keys)
    key = random() % 3 ? step * 5 + random() % (1 + random() % (4 * count))
                       : random();
  return keys;
}

// Returns what the lookup read, and then what a preview of the step did.
std::vector<float> Step(const Executor& executor, Table& table,
                        const std::vector<int64_t>& keys) {
  const TableOptions& options = table.options();
  const int64_t count = keys.size();
  std::vector<int64_t> blocks(count);
  TableBatch batch{{keys.data(), count}, Combiner::kNone, {count}};
  std::vector<float> output(3 * count * options.width());
  table.ReadAtOnce([&](const TableState& state) {
    LookupInTable(executor, state, batch, output.data(), blocks.data());
  });
  // As if a fold had come between the lookup and the commit.
  blocks[0] = blocks[1] = options.num_blocks;
  batch.blocknums = blocks.data();
  Update update{
      {std::make_shared<const SparseGradient>(
           GradientOfLookup(executor, options.block_dim, options.num_blocks,
                            batch, output.data())),
       1},
      {count % 2 ? RuleKind::kRowwiseAdagrad : RuleKind::kAdagrad, 0.1}};
  update.settings.initial_accumulator_value = 0.1;
  table.ReadAtOnce([&](const TableState& state) {
    PreviewUpdate(executor, state, update, &output[output.size() / 3],
                  &output[output.size() / 3 * 2]);
  });
  table.Commit(executor, update, {update.sum});
  return output;
}

TableOptions Folding(int kind, const EvictionOptions& eviction) {
  const double betas[] = {0.5, 0.9, 0};
  const auto policy = std::make_shared<FrequencyOptions>(FrequencySettings{
      kind % 4 == 3 ? PolicyRule::kDeepRec : PolicyRule::kStable,
      betas[kind % 3], 2, 2 + kind % 5, 0.06, (kind / 2 + kind) % 2});
  policy->eviction = eviction;
  return {2, 3, policy};
}

void Edit(Table& table, int64_t step) {
  const std::vector<int64_t> keys = KeysOfStep(step - 3, 200);
  const std::vector<float> values(100 * 6, 1), frequencies(100, step % 3);
  const int64_t blocks = step % 4;
  table.Write([&](TableState& state) {
    Upsert(kAlone, {{keys.data(), 100}, {}, {}, nullptr, &blocks, 0},
           values.data(), frequencies.data(), state);
    Remove(&keys[100], 100, state);
  });
}

TEST(AFoldThatIsSpreadOverStepsChangesNoBit) {
  for (int kind = 0; kind < 16; ++kind) {
    const TableOptions options =
        Folding(kind, {kind < 8 ? 900 : EvictionOptions::kNever});
    TableOptions sharded = LargeFrom(64, options);
    sharded.num_shards = 1 + kind % 3;
    const auto at_once = TableWith(options), spread = TableWith(sharded),
               copy = TableWith(options);
    int64_t outdated = 0, copied = 0;
    for (int64_t step = 1; step <= 40; ++step) {
      const std::vector<int64_t> keys = KeysOfStep(step, 300 + kind);
      const std::vector<float> expected = Step(kAlone, *at_once, keys);
      if (step % 9 == 0) Edit(*at_once, step);
      CHECK(Step(kAlone, *spread, keys) == expected);
      if (step % 9 == 0) Edit(*spread, step);
      outdated += spread->ReadAtOnce([](const TableState& state) {
        return state.policy->has_outdated_rows();
      });
      for (int i = 0; step % 13 == 0 && i < 9 + kind % 2 * 9; ++i)
        spread->LookUp(kAlone, 0, [](auto&) {});
      CHECK(step % 13 != 0 || kind % 2 == 0 ||
            spread->ReadAtOnce([](const TableState& state) {
              return !state.policy->has_outdated_rows();
            }));
      if (step % 20 != 0) continue;
      ApplyDelta(*copy, WriteDelta(*spread, copied, copied));
      CHECK(Save(*spread) == Save(*at_once) && Save(*copy) == Save(*at_once));
    }
    CHECK(outdated > 15);
    CheckStructure(*spread);
  }
}

std::vector<int> BlocksOfFirstKeys(const Table& table, int64_t count) {
  return table.ReadAtOnce([&](const TableState& state) {
    std::vector<int64_t> keys(count);
    std::iota(keys.begin(), keys.end(), 0);
    std::vector<int> blocks;
    for (const Row row : state.store.Find(kAlone, keys))
      blocks.push_back(state.policy->BlocksRead(row));
    return blocks;
  });
}

TEST(RowsThatMissHundredsOfFoldsEndAsIfTheyHadMissedNone) {
  for (int kind = 0; kind < 12; ++kind) {
    const double betas[] = {0.99, 0.9, 0.97, 0.5, 0.999, 0};
    const auto policy = std::make_shared<FrequencyOptions>(FrequencySettings{
        kind % 5 == 4 ? PolicyRule::kDeepRec : PolicyRule::kStable,
        betas[kind % 6], 2, 1 + kind % 2, kind < 6 ? 1e-6 : 1e-3,
        kind / 2 % 2});
    if (kind % 4 == 1) policy->eviction.max_keys = 3000;
    const TableOptions options{2, 3, policy};
    const auto at_once = TableWith(options),
               spread = TableWith(LargeFrom(64, options));
    std::mt19937_64 random(kind);
    for (int64_t step = 1; step <= 700; ++step) {
      // Bursts of new keys lower the thresholds, and hot keys raise them.
      const bool burst = step < 4 || step == 420;
      std::vector<int64_t> keys(burst ? 2000 : 4);
      for (int64_t& key : keys)
        key = random() % (1 + random() % (step == 420 ? 20000 : 3000));
      CHECK(Step(kAlone, *spread, keys) == Step(kAlone, *at_once, keys));
      for (const auto& table : {at_once.get(), spread.get()}) {
        if (step % 97 == 0) Edit(*table, step);
      }
      if (step % 20 == 0)
        CHECK(BlocksOfFirstKeys(*spread, 3000) ==
              BlocksOfFirstKeys(*at_once, 3000));
      if (step % 350 == 0) CHECK(Save(*spread) == Save(*at_once));
    }
    const auto scans = [](const TableState& state) { return state.scans; };
    CHECK(kind % 6 != 0 || spread->Read(scans) < at_once->Read(scans) / 20);
  }
}

TEST(AFullTableEvictsExactlyItsColdestKeysOnManyThreads) {
  const Executor executor = WithThreads(ActiveIsa(), 3);
  for (const int kind : {1, 2, 4, 5, -1}) {
    const auto options = [&](int64_t max_keys) {
      if (kind >= 0) return Folding(kind, {max_keys});
      const auto policy = std::make_shared<ExplicitOptions>();
      policy->eviction = {max_keys};
      return TableOptions{2, 3, policy};
    };
    const int64_t limit = kind >= 0 ? 1500 : 20;
    const auto table = TableWith(LargeFrom(256, options(limit))),
               unlimited =
                   TableWith(LargeFrom(256, options(EvictionOptions::kNever)));
    int64_t evictions = 0;
    for (int64_t step = 1; step <= 30; ++step) {
      // The twin takes the step with no limit, and is then cut down by sorting.
      const std::vector<int64_t> keys =
          KeysOfStep(step, step == 25 ? 6000 : 600);
      Step(executor, *table, keys);
      Step(kAlone, *unlimited, keys);
      std::vector<std::tuple<float, uint32_t, int64_t>> order;
      unlimited->Read([&](const TableState& state) {
        auto* const policy = state.policy_as<FrequencyPolicy>();
        state.store.ForEach([&](Row row) {
          order.emplace_back(
              policy ? policy->rule().Decayed(row.counters()) : 0,
              row.counters().last_step, row.key());
        });
      });
      std::sort(order.rbegin(), order.rend());
      unlimited->Write([&](TableState& state) {
        for (; static_cast<int64_t>(order.size()) > limit;
             order.pop_back(), ++state.evictions)
          state.Erase(&std::get<2>(order.back()), 1);
        evictions = state.evictions;
      });
    }
    CHECK(evictions > limit && Save(*table) == Save(*unlimited));
  }
}

TEST(ALargeTableChecksEachKeyForExpiryOnceInAHundredSteps) {
  const auto policy = std::make_shared<ExplicitOptions>();
  policy->eviction.steps_to_live = 10;
  const auto table = TableWith({1, 1, policy});
  std::vector<int64_t> keys(300000);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> values(keys.size());
  const int64_t blocks = 1;
  for (int64_t step = 1; step <= 110; ++step) {
    // A third of the keys stays fresh, so that the table stays large.
    table->Write([&](TableState& state) {
      if (step % 10 == 1)
        Upsert(kAlone,
               {{keys.data(), step == 1 ? 300000 : 100000},
                {},
                {},
                nullptr,
                &blocks,
                0},
               values.data(), nullptr, state);
    });
    Step(kAlone, *table, {0, 1});
    const int64_t evictions =
        table->Read([](const TableState& state) { return state.evictions; });
    CHECK(std::abs(evictions - 2000 * std::max<int64_t>(step - 10, 0)) <=
          (step > 10 && step < 110 ? 1000 : 0));
  }
}

TEST(ALargeTableEvictsTheKeysThatAPassOverEachPartWould) {
  const auto policy = std::make_shared<ExplicitOptions>();
  policy->eviction.steps_to_live = 130;
  const auto table = TableWith({1, 1, policy});
  std::unordered_map<int64_t, int64_t> last_steps[kStepsBetweenExpiry];
  std::mt19937_64 random(0);
  int64_t evictions = 0;
  for (int64_t step = 1; step <= 520; ++step) {
    // Old keys come back, and the table grows to over four times its size.
    std::vector<int64_t> keys(step == 1 ? 70000 : step < 250 ? 900 : 4000);
    for (int64_t& key : keys) key = random() % 1000000;
    const std::vector<float> values(keys.size());
    const int64_t blocks = 1, count = keys.size();
    table->Write([&](TableState& state) {
      Upsert(kAlone, {{keys.data(), count}, {}, {}, nullptr, &blocks, 0},
             values.data(), nullptr, state);
    });
    for (const int64_t key : keys) {
      int part = 0;
      while (!KeyRange::Part(part, kStepsBetweenExpiry).Holds(key)) ++part;
      last_steps[part][key] = step - 1;
    }
    Step(kAlone, *table, {-1, -2});
    auto& due = last_steps[step % kStepsBetweenExpiry];
    for (auto at = due.begin(); at != due.end();) {
      const bool expired = step - at->second > 130;
      evictions += expired;
      at = expired ? due.erase(at) : std::next(at);
    }
    CHECK(table->Read([](auto& state) { return state.evictions; }) ==
          evictions);
  }
  CHECK(evictions > 100000);
}

TEST(ABudgetThatShrinksLateStillHalvesEveryCountOnce) {
  const auto table = TableWith(LargeFrom(16, BudgetedOptions(1, 4000)));
  std::vector<int64_t> keys(200);
  std::iota(keys.begin(), keys.end(), 0);
  for (int step = 1; step <= 510; ++step) {
    if (step == 500) {
      table->Write([](TableState& state) {
        state.policy_as<BudgetPolicy>()->Resize(kAlone, 2000, /*retrain=*/true,
                                                state);
      });
    }
    Step(kAlone, *table, keys);
  }
  table->Read([](const TableState& state) {
    CHECK(state.store.size() == 200);
    state.store.ForEach(
        [](Row row) { CHECK(row.count() > 255 && row.count() < 262); });
  });
}

TEST(ALargeBudgetHoldsAndResumesExactlyOnManyThreads) {
  const Executor executor = WithThreads(ActiveIsa(), 3);
  const auto table = TableWith(LargeFrom(64, BudgetedOptions(4, 6000))),
             resumed = TableWith(table->options());
  int64_t partial = 0, halving = 0, most_narrow = 0, narrow = 0;
  for (int64_t step = 1; step <= 2600; ++step) {
    // Flat keys move the budget to narrow rows, and a few hot ones move it
    // back.
    std::vector<int64_t> keys(101);
    for (int64_t i = 0; i < 101; ++i)
      keys[i] = Fmix64(step * 101 + i) % (step < 700 ? 9000 : 300);
    Step(kAlone, *table, keys);
    Step(executor, *resumed, keys);
    if (step % 50 == 3 || step % 1900 == 8) {
      CHECK(Save(*resumed) == Save(*table));
      Load(*resumed, Save(*table));
    }
    table->Read([&](const TableState& state) {
      const auto& budget = *state.policy_as<BudgetPolicy>();
      CHECK(budget.FrozenBytes(state.store, kFewestBits) <= budget.memory);
      partial += budget.squeezed > 0;
      halving += budget.halved > 0;
      most_narrow = std::max(most_narrow, narrow = budget.shared.narrow.rows);
    });
  }
  CHECK(partial > 100 && halving > 10 && most_narrow > 5000 &&
        narrow < most_narrow / 2);
}

}  // namespace
}  // namespace bhe
