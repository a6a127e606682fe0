// Trains, saves and loads a table, as the kernels do.
#ifndef BHE_TESTS_CC_TRAINING_H_
#define BHE_TESTS_CC_TRAINING_H_

#include <random>
#include <set>

#include "cc/core/snapshot.h"
#include "cc/core/table.h"
#include "tests/cc/check.h"

namespace bhe::testing {

inline std::unique_ptr<Table> TableWith(const TableOptions& options) {
  std::vector<float> initial(kInitialRows * options.width());
  for (size_t i = 0; i < initial.size(); ++i) initial[i] = i % 101 / 100.f;
  return std::make_unique<Table>("table", options, 1, initial.data());
}

// Folds at every second step, and admits by frequency.
inline TableOptions GradedOptions(int64_t block_dim, int64_t max_keys) {
  TableOptions options{block_dim, 3};
  options.policy = {PolicyRule::kStable, 0.5, 2, 2, 1e-6, 0};
  options.max_keys = max_keys;
  return options;
}

inline TableOptions BudgetOptions(int64_t width, int64_t memory) {
  TableOptions options{width};
  options.policy.min_blocks = 1;
  options.memory = memory;
  return options;
}

// Looks up skewed keys in bags of two, and parks the output as its own
// gradient.
inline std::vector<float> LookUpAndPark(const Executor& executor, Table& table,
                                        int64_t count,
                                        std::mt19937_64& random) {
  std::vector<int64_t> keys(count), blocks(count);
  for (int64_t& key : keys) key = Fmix64(random() % (1 + random() % 9000));
  TableBatch batch{
      {keys.data(), count}, Combiner::kMean, {count / 2, nullptr, 2}};
  std::vector<float> output(count / 2 * table.options().width()),
      receipt(kReceiptSize);
  table.Read([&](const TableState& state) {
    LookupInTable(executor, state, batch, output.data(), blocks.data());
  });
  batch.blocknums = blocks.data();
  SparseGradient gradient =
      GradientOfLookup(executor, table.options(), batch, output.data());
  table.WithParking([&](Parking& parking) {
    parking.Park(std::move(gradient), receipt.data());
  });
  return receipt;
}

inline void Commit(const Executor& executor, Table& table,
                   const std::vector<float>& receipts,
                   RuleKind kind = RuleKind::kAdam) {
  const auto terms = table.WithParking(
      [&](Parking& parking) { return parking.Claim(receipts.data()); });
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
    std::vector<float> receipts = LookUpAndPark(executor, table, count, random);
    const std::vector<float> second =
        LookUpAndPark(executor, table, count, random);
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

// Throws unless each key has a row to itself, and no row is without a key.
inline void CheckStructure(const Table& table) {
  table.Read([](const TableState& state) {
    for (const Shard& shard : state.shards) {
      std::vector<std::set<int64_t>> rows(shard.pools.size());
      int64_t keys = 0;
      shard.index.ForEach([&](const Cell& cell) {
        CHECK(state.ShardOf(cell.key).index.Find(cell.key) == &cell);
        CHECK(cell.row < shard.pool(cell).end());
        CHECK(rows[cell.stored].insert(cell.row).second);
        ++keys;
      });
      CHECK(keys == shard.index.size());
      for (size_t blocks = 0; blocks < rows.size(); ++blocks)
        CHECK(int64_t(rows[blocks].size()) == shard.pools[blocks].live());
    }
  });
}

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_TRAINING_H_
