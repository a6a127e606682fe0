#include "cc/core/blocks/recent_folds.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "cc/core/store/row_store.h"
#include "tests/cc/check.h"

namespace bhe {
namespace {

TEST(MissedFoldsAtOnceGiveWhatTheyGiveInTurnUnderAnyThresholds) {
  constexpr int kRows = 300, kBlocks = 3;
  std::mt19937_64 random(0);
  const float values[kBlocks] = {};
  for (int run = 0; run < 24; ++run) {
    const double beta = run % 3 ? 0.9 : run % 2 * 0.5;
    FrequencyRule rule({PolicyRule::kStable, beta, 2, 1, 0.01, run / 2 % 2},
                       kBlocks);
    RowStore late(ValueType::kFloat32, {0, 1, 2, 3}, 1),
        prompt(ValueType::kFloat32, {0, 1, 2, 3}, 1);
    std::vector<int64_t> keys;
    std::vector<int> stored;
    for (int64_t key = 0; key < kRows; ++key) {
      const auto blocks = [&] { return static_cast<uint8_t>(random() % 4); };
      const Counters counters{random() % 200 / 10.f, random() % 3 * 1.f, 0};
      const RowImage image{key,      blocks(), blocks(), random() % 4 == 0,
                           counters, values,   nullptr};
      late.Insert(&image, 1);
      prompt.Insert(&image, 1);
      keys.push_back(key);
      stored.push_back(image.size_class);
    }
    const std::vector<Row> before = late.Find(Executor(), keys),
                           rows = prompt.Find(Executor(), keys);
    RecentFolds recent;
    for (int missed = 1; missed <= 40; ++missed) {
      // Each lies exactly where some row gains a block, or where it loses one.
      std::vector<double> thresholds(kBlocks);
      for (double& each : thresholds) {
        each = rule.Decayed(rows[random() % kRows].counters()) /
               (1 - std::pow(beta, missed)) * (1 + random() % 2);
      }
      std::sort(thresholds.begin(), thresholds.end());
      rule.Restore(missed, thresholds);
      recent.Add(rule, RowStore::kMostBehind);
      for (int i = 0; i < kRows; ++i) {
        const FrequencyRule::Folded wanted = rule.Fold(rows[i]),
                                    got = recent.Fold(before[i], missed);
        wanted.WriteTo(rows[i]);
        stored[i] = std::min(stored[i], wanted.stored_blocks);
        const float frequency = wanted.counters.freq_acc;
        CHECK(got.counters.freq_acc == frequency &&
              got.earned_blocks == wanted.earned_blocks &&
              got.stored_blocks == stored[i] &&
              got.forgotten == (stored[i] == 0 && !rule.Ranks(frequency)));
      }
    }
  }
}

}  // namespace
}  // namespace bhe
