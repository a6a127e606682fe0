#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "cc/core/learned/sums.h"
#include "cc/core/learned/trellis.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

std::vector<float> Normal(int64_t count, int seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& each : values) each = std::normal_distribution<float>()(random);
  return values;
}

// Two codebooks of 7 rows, under two diagonal metrics.
struct Sums {
  static constexpr int kCount = 3000, kWidth = 3, kRows = 7;

  std::vector<uint8_t> Encode(const Executor& executor, int beam) {
    std::vector<uint8_t> codes(2 * kCount);
    EncodeSums(
        executor, {kCount, kWidth, points.data(), groups.data()},
        metrics.data(), 2,
        {{kRows, 3, &values[0], &bases[0]}, {kRows, 2, &values[21], &bases[9]}},
        beam, codes.data(), losses.data());
    return codes;
  }
  double Loss(int i, int first, int second) const {
    double loss = 0;
    for (int c = 0; c < kWidth; ++c) {
      double error = points[i * kWidth + c];
      for (int s = 0; s < 3; ++s)
        error -= values[first * 3 + s] * bases[s * 3 + c];
      for (int s = 0; s < 2; ++s)
        error -= values[21 + second * 2 + s] * bases[9 + s * 3 + c];
      loss += error * error * metrics[groups[i] * 9 + 4 * c];
    }
    return loss;
  }

  std::vector<float> points = Normal(kCount * kWidth, 1),
                     values = Normal(35, 2), bases = Normal(15, 3),
                     losses = std::vector<float>(kCount);
  std::vector<float> metrics = {1, 0, 0, 0, 1, 0, 0, 0, 1,
                                9, 0, 0, 0, 1, 0, 0, 0, 0};
  std::vector<int32_t> groups = std::vector<int32_t>(kCount);
};

TEST(ABeamAsWideAsACodebookFindsTheBestSumOnAnyThreads) {
  Sums sums;
  for (int i = 0; i < Sums::kCount; ++i) sums.groups[i] = i / 700 % 2;
  const auto codes = sums.Encode(Executor(), Sums::kRows);
  for (int i = 0; i < Sums::kCount; ++i) {
    double least = INFINITY;
    for (int pair = 0; pair < 49; ++pair)
      least = std::min(least, sums.Loss(i, pair / 7, pair % 7));
    CHECK(sums.Loss(i, codes[2 * i], codes[2 * i + 1]) < least + 1e-3);
    CHECK(std::abs(sums.losses[i] - least) < 1e-3);
  }
  CHECK(sums.Encode(Executor(), 1) != codes);
  for (const Isa isa : SupportedIsas())
    CHECK(sums.Encode(testing::WithThreads(isa, 3), Sums::kRows) == codes);
}

TEST(SumsRefuseWrongArgumentsAndGiveNanSomeRow) {
  Sums sums;
  CHECK_REFUSES("beam = 0", sums.Encode(Executor(), 0));
  sums.points[4] = NAN;
  const auto codes = sums.Encode(Executor(), 3);
  CHECK(*std::max_element(codes.begin(), codes.end()) < Sums::kRows);
  sums.groups[3] = 2;
  CHECK_REFUSES("groups[3] = 2", sums.Encode(Executor(), 1));
}

TEST(ATrellisBeatsRoundingAndItsBytesHoldWhatItFound) {
  constexpr int kCount = 300, kWidth = 30;
  std::vector<uint8_t> bits(kWidth, 3);
  bits[0] = 8, bits[7] = 0;
  std::vector<float> targets = Normal(kCount * kWidth, 1), weights(kWidth, 1);
  for (float& each : targets) each *= 0.22f;
  weights[7] = 0;
  double losses[2] = {};
  for (const bool plain : {false, true}) {
    const auto columns = TrellisColumns(bits.data(), kWidth, plain);
    const int64_t size = TrellisBytes(columns);
    std::vector<uint8_t> first, bytes(kCount * size);
    std::vector<float> found(targets.size());
    for (const Isa isa : SupportedIsas()) {
      EncodeTrellis(testing::WithThreads(isa, first.empty() ? 1 : 3), columns,
                    1, false, weights.data(), targets.data(), kCount,
                    bytes.data(), found.data());
      if (first.empty()) first = bytes;
      CHECK(bytes == first);
    }
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int phase = PhaseAt(columns[i % kWidth], &bytes[i / kWidth * size]);
      CHECK(found[i] == TrellisValue(phase, 1));
      losses[plain] += weights[i % kWidth] * std::pow(found[i] - targets[i], 2);
    }
  }
  CHECK(losses[0] < 0.85 * losses[1]);
  bits[1] = 9;
  CHECK_REFUSES("9 bits", TrellisColumns(bits.data(), kWidth, false));
}

}  // namespace
}  // namespace bhe
