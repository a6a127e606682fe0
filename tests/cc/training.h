// Trains, saves and loads a table, as the kernels do.
#ifndef BHE_TESTS_CC_TRAINING_H_
#define BHE_TESTS_CC_TRAINING_H_

#include <random>

#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/budget/budget_policy.h"
#include "cc/core/snapshot/snapshot.h"
#include "cc/core/table/table.h"
#include "cc/core/table/table_lookup.h"
#include "tests/cc/check.h"
#include "tests/cc/store/check_store.h"

namespace bhe::testing {

inline std::unique_ptr<Table> TableWith(const TableOptions& options) {
  std::vector<float> initial(kInitialRows * options.width());
  for (size_t i = 0; i < initial.size(); ++i) initial[i] = i % 101 / 100.f;
  return std::make_unique<Table>("table", options, 1, initial.data());
}

// Folds at every second step. With no `min_blocks` it admits by frequency.
inline TableOptions GradedOptions(int64_t block_dim,
                                  const EvictionOptions& eviction,
                                  int64_t min_blocks = 0,
                                  PolicyRule rule = PolicyRule::kStable) {
  const auto policy = std::make_shared<FrequencyOptions>(
      FrequencySettings{rule, 0.5, 2, 2, 1e-6, min_blocks});
  policy->eviction = eviction;
  return {block_dim, 3, policy};
}
inline TableOptions GradedOptions(int64_t block_dim, int64_t max_keys) {
  return GradedOptions(block_dim, EvictionOptions{max_keys});
}

inline TableOptions BudgetedOptions(int64_t width, int64_t memory) {
  return {width, 1, std::make_shared<BudgetOptions>(memory)};
}

inline TableOptions LargeFrom(int64_t keys, TableOptions options) {
  options.large_from = keys;
  return options;
}

inline bool HasBudget(const TableOptions& options) {
  return options.policy_as<BudgetOptions>() != nullptr;
}

// Looks up skewed keys in bags of two, and leaves the output pending as its own
// gradient.
inline std::vector<float> LookUpWithGradient(const Executor& executor,
                                             Table& table, int64_t count,
                                             std::mt19937_64& random) {
  std::vector<int64_t> keys(count), blocks(count);
  for (int64_t& key : keys) key = Fmix64(random() % (1 + random() % 9000));
  TableBatch batch{
      {keys.data(), count}, Combiner::kMean, {count / 2, nullptr, 2}};
  std::vector<float> output(count / 2 * table.options().width()),
      receipt(kReceiptSize);
  table.LookUp(executor, count, [&](const TableState& state) {
    LookupInTable(executor, state, batch, output.data(), blocks.data());
  });
  batch.blocknums = blocks.data();
  const auto gradient = std::make_shared<const SparseGradient>(
      GradientOfLookup(executor, table.options().block_dim,
                       table.options().num_blocks, batch, output.data()));
  table.WithPending([&](PendingGradients& pending) {
    pending.Add({gradient, 1}, receipt.data());
  });
  return receipt;
}

inline void Commit(const Executor& executor, Table& table,
                   const std::vector<float>& receipts,
                   RuleKind kind = RuleKind::kAdam) {
  const auto terms = table.WithPending([&](PendingGradients& pending) {
    return pending.Resolve(receipts.data(), "table");
  });
  Update update{SumGradients(executor, table.options().block_dim, terms),
                {kind, 0.1}};
  update.settings.epsilon = update.settings.initial_accumulator_value = 0.1;
  update.settings.momentum = update.settings.beta_1 = update.settings.rho = 0.5;
  update.settings.clipnorm = 2;
  table.Commit(executor, update, terms);
}

inline void Train(const Executor& executor, Table& table, int steps,
                  int64_t count, RuleKind kind = RuleKind::kAdam) {
  std::mt19937_64 random(4);
  for (int step = 0; step < steps; ++step) {
    std::vector<float> receipts =
        LookUpWithGradient(executor, table, count, random);
    const std::vector<float> second =
        LookUpWithGradient(executor, table, count, random);
    for (int i = 0; i < kReceiptSize; ++i) receipts[i] += second[i];
    Commit(executor, table, receipts, kind);
  }
}

inline std::string Save(Table& table, size_t chunk_bytes = 1 << 20) {
  SnapshotWriter writer(table, chunk_bytes);
  std::string all;
  for (std::string chunk; !(chunk = writer.Next()).empty();) all += chunk;
  return all;
}

inline void Load(Table& table, std::string_view bytes) {
  SnapshotReader reader(table);
  reader.Feed(bytes);
  reader.Finish();
}

inline void CheckStructure(const Table& table) {
  table.Read([](const TableState& state) { CheckStore(state.store); });
}

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_TRAINING_H_
