#include "cc/core/learned/words.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <tuple>

#include "tests/cc/check.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

// Whole numbers throughout, so that no sum is rounded.
struct Problem {
  Problem(int count, int rows, int64_t num_places, int seed) : rows(rows) {
    std::mt19937 random(seed);
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < kWidth; ++j) values.push_back(random() % 7 - 3.f);
      groups.push_back(random() % kGroups);
      places.push_back(random() % num_places);
      salts.push_back(random());
      weights.push_back(random() % 9);
    }
    std::sort(places.begin(), places.end());
    matrices.resize(kGroups * (kWidth + 1) * rows);
    for (float& each : matrices) each = random() % 41 - 20.f;
  }

  RowCosts costs() const {
    return RowCosts({static_cast<int64_t>(groups.size()), kWidth, values.data(),
                     groups.data()},
                    matrices.data(), kGroups, rows);
  }
  float Cost(int point, int row) const {
    const float* matrix = &matrices[groups[point] * (kWidth + 1) * rows + row];
    float cost = matrix[kWidth * rows];
    for (int j = 0; j < kWidth; ++j)
      cost += values[point * kWidth + j] * matrix[j * rows];
    return cost;
  }
  std::vector<uint64_t> Encode(const Executor& executor, int bits,
                               int num_words) {
    std::vector<uint64_t> words(num_words, 1);
    read.resize(groups.size());
    EncodeWords(executor, costs(),
                {places.data(), salts.data(), weights.data()}, bits, num_words,
                words.data(), read.data());
    return words;
  }

  static constexpr int kWidth = 3, kGroups = 2;
  int rows;
  std::vector<float> values, weights, matrices;
  std::vector<int32_t> groups;
  std::vector<int64_t> places;
  std::vector<uint32_t> salts;
  std::vector<uint8_t> read;
};

// Two adjacent places read 16 bits, few enough to try them all.
TEST(NoWordCostsLessThanTheOneFound) {
  for (const auto& [bits, rows, first] :
       {std::tuple{4, 3, 0}, {6, 64, 5}, {10, 200, 12}}) {
    Problem problem(7, rows, 2, bits);
    for (int64_t& place : problem.places) place += first;
    const auto total = [&, bits = bits, rows = rows](uint64_t word) {
      float sum = 0;
      for (int i = 0; i < 7; ++i) {
        const int row = RowOfWindow(word >> 4 * problem.places[i],
                                    problem.salts[i], bits, rows);
        sum += problem.weights[i] * problem.Cost(i, row);
      }
      return sum;
    };
    float least = INFINITY;
    for (uint64_t window = 0; window < 1 << 16; ++window)
      least = std::min(least, total(window << 4 * first));
    const auto words = problem.Encode(Executor(ActiveIsa()), bits, 2);
    CHECK(total(words[0]) == least && words[1] == 0);
  }
}

TEST(WordsDoNotDependOnThreadsOrInstructions) {
  Problem problem(900, 40, 120 * kPlacesPerWord, 1);
  for (float& value : problem.values) value /= 3;
  const auto expected = problem.Encode(Executor(), 7, 120);
  const auto read = problem.read;
  for (const Isa isa : SupportedIsas()) {
    CHECK(problem.Encode(testing::WithThreads(isa, 3), 7, 120) == expected);
    CHECK(problem.read == read);
  }
}

TEST(WrongReadersAreRefusedAndNanReadsSomeRow) {
  Problem problem(9, 20, 2 * kPlacesPerWord, 1);
  CHECK_REFUSES("code_bits = 4", problem.Encode(Executor(), 4, 2));
  CHECK_REFUSES("lie in the 1 words", problem.Encode(Executor(), 5, 1));
  problem.values[4] = NAN;
  problem.Encode(Executor(), 5, 2);
  CHECK(*std::max_element(problem.read.begin(), problem.read.end()) < 20);
  problem.groups[3] = 2;
  CHECK_REFUSES("groups[3] = 2", problem.costs());
}

}  // namespace
}  // namespace bhe
