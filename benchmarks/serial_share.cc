// The share of a training step that runs on one thread however many there are.
//
// The core is told of 64 threads, but one plays them all: a helper runs as soon
// as it is scheduled, and so takes every task. The time outside of helpers is
// what no number of cores would shorten. TensorFlow's own part is not counted.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "cc/core/blocks/explicit_policy.h"
#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/budget/budget_policy.h"
#include "cc/core/table/table.h"
#include "cc/core/table/table_lookup.h"

namespace bhe {
namespace {

constexpr int64_t kKeys = 2'000'000, kBatch = 65'536, kSteps = 200, kWidth = 32;

double Now() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// Zipf keys, or a half of those and a half that never comes again.
std::vector<int64_t> Stream(bool half_new) {
  std::discrete_distribution<int64_t> rank(
      kKeys, 0.5, kKeys + 0.5,
      [](double place) { return std::pow(place, -1.05); });
  std::mt19937_64 random(0);
  std::vector<int64_t> keys(kSteps * kBatch);
  for (size_t i = 0; i < keys.size(); ++i)
    keys[i] = Fmix64(half_new && i % 2 ? kKeys + i : rank(random));
  return keys;
}

void Report(const TableOptions& options, const std::vector<int64_t>& keys) {
  const std::vector<float> initial(kInitialRows * kWidth, 0.01f);
  Table table("table", options, 1, initial.data());
  double shared = 0;
  const Executor executor(ActiveIsa(), 64, [&](const auto& helper) {
    shared -= Now();
    helper();
    shared += Now();
  });
  std::vector<float> output(kBatch * kWidth);
  std::vector<int64_t> blocks(kBatch);
  const double start = Now();
  for (int64_t step = 0; step < kSteps; ++step) {
    TableBatch batch{{&keys[step * kBatch], kBatch}, Combiner::kNone, {kBatch}};
    if (options.policy_as<ExplicitOptions>() != nullptr)
      batch.blocknums = &options.num_blocks, batch.blocknums_stride = 0;
    table.ReadAtOnce([&](const TableState& state) {
      LookupInTable(executor, state, batch, output.data(), blocks.data());
    });
    batch.blocknums = blocks.data();
    batch.blocknums_stride = 1;
    Update update{{std::make_shared<SparseGradient>(GradientOfLookup(
                       executor, options.block_dim, options.num_blocks, batch,
                       output.data())),
                   1},
                  {RuleKind::kAdagrad, 0.05}};
    update.settings.initial_accumulator_value = 0.1;
    table.Commit(executor, update, {update.sum});
  }
  const double all = Now() - start;
  std::printf(" %.1f%% of %.1f ms |", 100 * (1 - shared / all),
              1e3 * all / kSteps);
}

template <typename Policy>
TableOptions Dynamic(Policy policy,
                     int64_t max_keys = EvictionOptions::kNever) {
  policy.eviction.max_keys = max_keys;
  return {kWidth / 4, 4, std::make_shared<Policy>(policy)};
}

TableOptions Adaptive(int64_t ratio) {
  return {kWidth, 1,
          std::make_shared<BudgetOptions>(4 * kWidth * kKeys / ratio)};
}

}  // namespace
}  // namespace bhe

// With the name of a table, it runs only that one.
int main(int count, char** arguments) {
  using namespace bhe;
  const FrequencyOptions folding({PolicyRule::kStable, 0.9, 3, 100, 1e-6, 1});
  const std::pair<const char*, TableOptions> tables[] = {
      {"dynamic", Dynamic(ExplicitOptions())},
      {"dynamic, by policy", Dynamic(folding)},
      {"dynamic, by policy, with max_keys", Dynamic(folding, kKeys)},
      {"adaptive at 1/10", Adaptive(10)},
      {"adaptive at 1/100", Adaptive(100)}};
  const std::vector<int64_t> streams[] = {Stream(false), Stream(true)};
  std::puts("| table | Zipf IDs | half of them new |\n|---|--:|--:|");
  for (const auto& [name, options] : tables) {
    if (count > 1 && std::strcmp(name, arguments[1]) != 0) continue;
    std::printf("| %s |", name);
    for (const auto& keys : streams) Report(options, keys);
    std::puts("");
  }
}
