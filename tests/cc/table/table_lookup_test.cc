// The lookup beside reading one key at a time.
#include "cc/core/table/table_lookup.h"

#include <algorithm>
#include <random>

#include "cc/core/base/streaming.h"
#include "cc/core/blocks/edit.h"
#include "cc/core/blocks/explicit_policy.h"
#include "tests/cc/threads.h"
#include "tests/cc/training.h"

namespace bhe::testing {
namespace {

constexpr int64_t kStored = 300, kBlocks = 3, kBag = 7;

// The keys below kStored, of which the first hundred store only some blocks.
std::unique_ptr<Table> Filled(int64_t block_dim, ValueType type, int shards) {
  TableOptions options{block_dim, kBlocks, std::make_shared<ExplicitOptions>()};
  options.value_type = type;
  options.num_shards = shards;
  auto table = TableWith(options);
  std::vector<int64_t> keys(kStored), blocks(kStored);
  for (int64_t key = 0; key < kStored; ++key) {
    keys[key] = key;
    blocks[key] = key < 100 ? 1 + key % kBlocks : kBlocks;
  }
  std::vector<float> values(kStored * options.width());
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % 997;
  table->Write([&](TableState& state) {
    Upsert(Executor(), {{keys.data(), kStored}, {}, {}, nullptr, blocks.data()},
           values.data(), nullptr, state);
  });
  return table;
}

void CheckLookup(const Executor& executor, const Table& table,
                 const TableBatch& batch) {
  const int64_t width = table.options().width(), count = batch.keys.count;
  std::vector<float> output(batch.bags.count * width, -1), row(width);
  std::vector<float> expected(output.size());
  std::vector<int64_t> blocks(count), expected_blocks(count);
  table.ReadAtOnce([&](const TableState& state) {
    LookupInTable(executor, state, batch, output.data(), blocks.data());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t key = batch.keys.values[i];
      if (key == batch.keys.mask) continue;
      Row found;
      state.store.Find(&key, 1, &found);
      expected_blocks[i] = batch.blocknums ? batch.blocks_at(i)
                                           : state.policy->BlocksRead(found);
      const int64_t read = expected_blocks[i] * table.options().block_dim;
      state.Read(key, found, read, row.data());
      for (int64_t c = 0; c < read; ++c) {
        expected[i / batch.bags.size * width + c] +=
            row[c] * (batch.weights ? batch.weights[i] : 1);
      }
    }
  });
  CHECK(blocks == expected_blocks);
  CHECK(output == expected);
}

// With all blocks, with a number of them for each key, and with a mask.
void CheckLookups(const Executor& executor, const Table& table, int64_t count,
                  bool pooled) {
  std::mt19937_64 random(count);
  std::vector<int64_t> keys(count), blocks(count);
  std::vector<float> weights(count);
  for (int64_t i = 0; i < count; ++i) {
    // The second half has only whole rows, and the first also missing ones.
    keys[i] = i < count / 2 ? random() % (2 * kStored) : 100 + random() % 200;
    blocks[i] = random() % (kBlocks + 1);
    weights[i] = random() % 9 / 3.f;
  }
  TableBatch batch{{keys.data(), count}, Combiner::kNone, {count}};
  if (pooled) {
    batch.combiner = Combiner::kSum;
    batch.bags = {count / kBag, nullptr, kBag};
    batch.weights = weights.data();
  }
  CheckLookup(executor, table, batch);
  batch.blocknums = blocks.data();
  CheckLookup(executor, table, batch);
  batch.blocknums = &kBlocks;
  batch.blocknums_stride = 0;
  batch.keys.mask = 150;
  CheckLookup(executor, table, batch);
}

TEST(ALookupReadsWhatEachKeyReadsAlone) {
  for (const int64_t block_dim : {1, 5, 16, 45, 1365}) {
    for (const ValueType type : {ValueType::kFloat32, ValueType::kFloat16}) {
      const auto table = Filled(block_dim, type, block_dim == 5 ? 3 : 1);
      for (const Isa isa : SupportedIsas()) {
        for (const bool pooled : {false, true})
          CheckLookups(WithThreads(isa, 2), *table, 90 * kBag, pooled);
      }
    }
  }
}

TEST(ALookupLargerThanTheCacheReadsTheSame) {
  // Only the first width suits streaming stores.
  for (const int64_t block_dim : {100, 102}) {
    const int64_t count = LeastStreamedBytes() / (4 * kBlocks * block_dim) + 1;
    CheckLookups(WithThreads(ActiveIsa(), 2),
                 *Filled(block_dim, ValueType::kFloat32, 1), count, false);
  }
}

}  // namespace
}  // namespace bhe::testing
