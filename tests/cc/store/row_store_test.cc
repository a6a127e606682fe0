// The store's calls, with no policy over them, beside a map.
#include "cc/core/store/row_store.h"

#include <map>
#include <random>
#include <set>

#include "tests/cc/store/check_store.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

using namespace testing;

const std::vector<int64_t> kColumns = {0, 1, 4, 7};
// Each key's values. Its one slot has their negatives.
using Model = std::map<int64_t, std::vector<float>>;

struct Source : ColumnSource {
  void ReadUnstored(int64_t key, int64_t begin, int64_t end,
                    float* to) const override {
    for (int64_t c = begin; c < end; ++c) to[c] = key % 100 + c;
  }
};

void CheckEqual(const RowStore& store, const Model& model) {
  CheckStore(store);
  const std::vector<int64_t> keys = store.SortedKeys();
  CHECK(keys.size() == model.size());
  store.FindEach(keys, [&](int64_t i, Row row) {
    const std::vector<float>& expected = model.at(keys[i]);
    CHECK(std::vector<float>(row.floats(), row.floats() + row.columns()) ==
          expected);
    for (int64_t c = 0; c < row.columns(); ++c)
      CHECK(row.slots()[c] == -expected[c]);
  });
}

void ResizeSome(const Executor& executor, const std::vector<int64_t>& keys,
                std::mt19937_64& random, RowStore& store, Model& model) {
  std::vector<Row> rows = store.Find(executor, keys);
  std::vector<Resizing> changes;
  for (int64_t i = 0; i < static_cast<int64_t>(keys.size()); ++i) {
    CHECK(bool(rows[i]) == (model.count(keys[i]) == 1));
    const int size_class = random() % kColumns.size();
    if (!rows[i] || rows[i].size_class() != size_class)
      changes.push_back({i, size_class});
  }
  const Source source;
  store.Resize(executor, keys, changes, &source, 5, rows);
  for (const auto [place, size_class] : changes) {
    const Row row = rows[place];
    std::vector<float>& values = model[keys[place]];
    const int64_t kept = values.size();
    values.resize(kColumns[size_class]);
    source.ReadUnstored(keys[place], kept, values.size(), values.data());
    CHECK(row.key() == keys[place] && row.counters().last_step == 5);
    for (int64_t c = kept; c < row.columns(); ++c) {
      CHECK(row.floats()[c] == values[c] && row.slots()[c] == 0.5f);
      row.slots()[c] = -(row.floats()[c] = values[c] = random() % 1000);
    }
  }
}

RowStore MakeStore(int64_t shards) {
  RowStore store(ValueType::kFloat32, kColumns, shards);
  SlotLayout layout;
  layout.Add(0.5f);
  store.SetSlotLayout(layout, SlotSources::Keeping(layout, 0));
  return store;
}

TEST(TheStoreEqualsAMap) {
  for (const int64_t shards : {1, 3}) {
    std::mt19937_64 random(shards);
    const Executor executor = WithThreads(ActiveIsa(), 3);
    RowStore store = MakeStore(shards);
    Model model;
    const auto narrower = [&](Row row, int lowest) {
      const int size_class =
          lowest + random() % (row.size_class() + 1 - lowest);
      if (size_class == RowStore::kErased) {
        model.erase(row.key());
      } else {
        model.at(row.key()).resize(kColumns[size_class]);
      }
      return size_class;
    };
    for (int round = 0; round < 60; ++round) {
      std::set<int64_t> drawn;
      for (int i = random() % 6000; i > 0; --i)
        drawn.insert(int64_t(random() % 9000) - 4500);
      const std::vector<int64_t> keys(drawn.begin(), drawn.end());
      if (round % 6 < 2) {
        ResizeSome(executor, keys, random, store, model);
      } else if (round % 6 == 2) {
        store.Narrow(keys.data(), keys.size(),
                     [&](Row row) { return narrower(row, RowStore::kErased); });
      } else if (round % 6 == 3) {
        RowStore other = MakeStore(shards);
        Model theirs;
        ResizeSome(executor, keys, random, other, theirs);
        store.Insert(other);
        for (const auto& [key, values] : theirs) model[key] = values;
      } else if (round % 6 == 4) {
        store.NarrowAll([&](Row row) { return narrower(row, 0); });
      } else {
        store.Erase(keys.data(), keys.size(),
                    [&](Row row) { CHECK(model.erase(row.key()) == 1); });
        store.Compact(executor, round % 4 == 1 ? 1500 : INFINITY);
      }
      CheckEqual(store, model);
    }
  }
}

TEST(ACountFollowsItsKeyInAndOutOfOneColumn) {
  RowStore store(ValueType::kFloat32, kColumns, 1, /*only_counts=*/true);
  const Source source;
  const std::vector<int64_t> keys = {5};
  std::vector<Row> rows(1);
  const auto resize = [&](int size_class) {
    store.Resize(Executor(), keys, {{0, size_class}}, &source, 0, rows);
    const RowImage image = rows[0].Image();
    CHECK(image.earned_blocks == 0 && !image.warm_start);
    return image.counters.freq_acc;
  };
  CHECK(resize(1) == 0);
  for (const float count : {0.f, 0x1p-30f, 1.2f, 131071.f, 3e38f}) {
    rows[0].SetCount(count);
    const float kept = rows[0].count();
    CHECK(std::abs(kept - count) <= count * 0x1p-16f);
    CHECK(resize(3) == kept && resize(1) == kept);
  }
  resize(2);
  rows[0].SetCount(1000.001f);
  CHECK(rows[0].count() == 1000.001f);
  store.Narrow(keys.data(), 1, [](Row) { return 1; });
  CHECK(std::abs(store.Find(Executor(), keys)[0].count() - 1000) < 0.01f);
}

TEST(TheRangesOfAScanHoldEachKeyOnce) {
  std::mt19937_64 random(1);
  const Executor executor = WithThreads(ActiveIsa(), 3);
  RowStore store = MakeStore(2);
  Model model;
  std::vector<int64_t> keys, expected;
  for (int64_t key = 0; key < 70000; ++key) {
    keys.push_back(key);
    if (key % 3 == 0) expected.push_back(key);
  }
  ResizeSome(executor, keys, random, store, model);
  for (const int64_t count : {1, 7, 1000}) {
    std::vector<int64_t> found;
    for (int64_t index = 0; index < count; ++index) {
      const std::vector<int64_t> some = store.Scan(
          executor, [](Row row) { return row.key() % 3 == 0; },
          KeyRange::Part(index, count));
      CHECK(static_cast<int64_t>(some.size()) < 2 * 70000 / 3 / count);
      found.insert(found.end(), some.begin(), some.end());
    }
    std::sort(found.begin(), found.end());
    CHECK(found == expected);
  }
}

}  // namespace
}  // namespace bhe
