// Trains, saves and loads a table, as the kernels do.
#ifndef BHE_TESTS_CC_TRAINING_H_
#define BHE_TESTS_CC_TRAINING_H_

#include <random>

#include "cc/core/snapshot.h"
#include "cc/core/table.h"

namespace bhe::testing {

inline std::unique_ptr<Table> TableWith(const TableOptions& options) {
  std::vector<float> initial(kInitialRows * options.width());
  for (size_t i = 0; i < initial.size(); ++i) initial[i] = i % 101 / 100.f;
  return std::make_unique<Table>("table", options, 1, initial.data());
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

inline void Train(const Executor& executor, Table& table, int steps,
                  int64_t count, RuleKind kind = RuleKind::kAdam) {
  std::mt19937_64 random(4);
  for (int step = 0; step < steps; ++step) {
    std::vector<float> receipts = LookUpAndPark(executor, table, count, random);
    const std::vector<float> second =
        LookUpAndPark(executor, table, count, random);
    for (int i = 0; i < kReceiptSize; ++i) receipts[i] += second[i];
    const auto terms = table.WithParking(
        [&](Parking& parking) { return parking.Claim(receipts.data()); });
    Update update{SumGradients(executor, table.options().block_dim, terms),
                  {kind, 0.1}};
    update.settings.epsilon = update.settings.initial_accumulator_value = 0.1;
    update.settings.momentum = update.settings.beta_1 = update.settings.rho =
        0.5;
    update.settings.clipnorm = 2;
    table.Commit(executor, update, terms);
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

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_TRAINING_H_
