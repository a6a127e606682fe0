// Random lookups against plain loops, on every instruction set and on several
// numbers of threads.
#include "cc/core/lookup.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "cc/core/lookup_gradient.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

template <typename T>
struct Result {
  std::vector<T> output;
  std::vector<int64_t> rows;
  std::vector<T> gradient;
};

template <typename T>
class Case {
 public:
  Case(uint64_t seed, int64_t num_keys, int64_t width) : random_(seed) {
    options_.scheme = std::vector{"succession", "skip", "modulo",
                                  "quotient_remainder"}[Below(4)];
    options_.seed = random_();
    options_.length = 8 + Below(22);
    options_.t = options_.scheme == "skip" ? 1 + Below(4) : 3 + Below(11);
    options_.shared_table = Below(3) == 0;
    options_.num_bins = 1 + Below(30000);
    options_.num_hashes = 1 + Below(3);
    options_.input_dim = 5000;
    options_.num_remainders = 1 + Below(100);
    plan_ = {RowScheme(options_), Fusion(Below(4)), Combiner(Below(4))};

    table_ = Values(plan_.scheme.num_rows() * width);
    weights_ = Values(num_keys);
    for (int64_t i = 0; i < num_keys; ++i)
      keys_.push_back(Below(1 + Below(5000)));
    while (splits_.back() < num_keys) {
      const int64_t size = plan_.pooled() ? Below(Below(20) ? 6 : 700) : 1;
      splits_.push_back(std::min(num_keys, splits_.back() + size));
    }
    inputs_ = {table_.data(),
               plan_.scheme.num_rows(),
               width,
               {keys_.data(), num_keys},
               {int64_t(splits_.size()) - 1,
                plan_.pooled() ? splits_.data() : nullptr}};
    if (plan_.pooled() && Below(2)) inputs_.weights = weights_.data();
    if (num_keys > 0 && Below(2)) inputs_.keys.mask = keys_[Below(num_keys)];
    if (plan_.scheme.hashing() && Below(2)) {
      inputs_.keys.features = kFeatures;
      inputs_.keys.feature_period = 3;
    }
    upstream_ = Values(inputs_.bags.count * plan_.segments() * width);
    CheckLookup(plan_, inputs_);
  }

  Result<T> Run(Isa isa, int threads) const {
    const Executor executor = testing::WithThreads(isa, threads);
    const DistinctRows distinct(executor, plan_.scheme, inputs_.keys);
    Result<T> result{std::vector<T>(upstream_.size(), NAN),
                     {distinct.rows(), distinct.rows() + distinct.size()},
                     std::vector<T>(distinct.size() * inputs_.width, NAN)};
    Lookup(executor, plan_, inputs_, result.output.data());
    LookupGradient(executor, plan_, inputs_, distinct, upstream_.data(),
                   result.gradient.data());
    return result;
  }

  void CheckAgainstPlainLoops(const Result<T>& result) const {
    const int64_t width = inputs_.width;
    const int blocks = plan_.scheme.num_blocks();
    std::vector<double> output(upstream_.size());
    std::map<int64_t, std::vector<double>> gradient;
    for (int64_t bag = 0; bag < inputs_.bags.count; ++bag) {
      const double scale =
          BagScale(bag) / (plan_.fusion == Fusion::kMean ? blocks : 1);
      for (int64_t i = splits_[bag]; i < splits_[bag + 1]; ++i) {
        if (keys_[i] == inputs_.keys.mask) continue;
        const std::vector<int64_t> rows = Rows(i);
        for (int b = 0; b < blocks; ++b) {
          std::vector<double>& sum =
              gradient.try_emplace(rows[b], width).first->second;
          for (int64_t c = 0; c < width; ++c) {
            const int64_t at =
                (bag * plan_.segments() + b % plan_.segments()) * width + c;
            const bool product = plan_.fusion == Fusion::kProduct;
            double slope = Weight(i) * scale;
            for (int other = 0; product && other < blocks; ++other) {
              if (other != b) slope *= table_[rows[other] * width + c];
            }
            sum[c] += slope * upstream_[at];
            if (!product || b == 0)
              output[at] += slope * table_[rows[b] * width + c];
          }
        }
      }
    }
    const auto close = [](double expected, T actual) {
      return std::abs(actual - expected) <=
             (sizeof(T) == 4 ? 1e-4 : 1e-11) * expected;
    };
    CHECK(
        std::equal(output.begin(), output.end(), result.output.begin(), close));
    CHECK(result.rows.size() == gradient.size());
    for (size_t place = 0; place < result.rows.size(); ++place) {
      const auto expected = gradient.extract(result.rows[place]);
      CHECK(!expected.empty());
      CHECK(std::equal(expected.mapped().begin(), expected.mapped().end(),
                       result.gradient.begin() + place * width, close));
    }
  }

 private:
  static constexpr int32_t kFeatures[] = {0, 2, 1};

  int64_t Below(int64_t end) { return random_() % end; }

  // Positive, so that no sum cancels and errors can be relative.
  std::vector<T> Values(int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = 0.5 + Below(1000) / 999.0;
    return values;
  }

  double Weight(int64_t i) const { return inputs_.weights ? weights_[i] : 1; }

  double BagScale(int64_t bag) const {
    double sum = 0, squares = 0;
    for (int64_t i = splits_[bag]; i < splits_[bag + 1]; ++i) {
      if (keys_[i] == inputs_.keys.mask) continue;
      sum += Weight(i);
      squares += Weight(i) * Weight(i);
    }
    if (plan_.combiner == Combiner::kMean) return 1 / sum;
    return plan_.combiner == Combiner::kSqrtn ? 1 / std::sqrt(squares) : 1;
  }

  std::vector<int64_t> Rows(int64_t i) const {
    const int feature = inputs_.keys.features ? kFeatures[i % 3] : 0;
    const auto hash = [&](int j) {
      return Hash(keys_[i], Salt(options_.seed, feature, j));
    };
    std::vector<int64_t> rows(plan_.scheme.num_blocks());
    if (options_.scheme == "modulo") {
      for (size_t j = 0; j < rows.size(); ++j)
        rows[j] = hash(j) % options_.num_bins;
    } else if (options_.scheme == "quotient_remainder") {
      rows = {keys_[i] / options_.num_remainders,
              keys_[i] % options_.num_remainders};
    } else {
      const int64_t first = hash(0);
      ComputeCodes(Executor(Isa::kPortable),
                   {options_.length, options_.t, options_.scheme}, &first, 1,
                   rows.data());
    }
    for (size_t b = 0; b < rows.size(); ++b)
      rows[b] += plan_.scheme.first_row(b);
    return rows;
  }

  std::mt19937_64 random_;
  SchemeOptions options_;
  LookupPlan plan_;
  LookupInputs<T> inputs_;
  std::vector<T> table_, weights_, upstream_;
  std::vector<int64_t> keys_, splits_{0};
};

template <typename T>
void CheckCase(uint64_t seed, int64_t num_keys, int64_t width,
               std::vector<int> thread_counts) {
  const Case<T> test(seed, num_keys, width);
  const Result<T> first = test.Run(Isa::kPortable, 1);
  test.CheckAgainstPlainLoops(first);
  for (const Isa isa : SupportedIsas()) {
    for (const int threads : thread_counts) {
      const Result<T> result = test.Run(isa, threads);
      CHECK(result.output == first.output);
      CHECK(result.rows == first.rows);
      CHECK(result.gradient == first.gradient);
    }
  }
}

TEST(EveryWidthOnEveryInstructionSet) {
  for (int round = 0; round < 450; ++round) {
    const int num_keys = round * 37 % 600, width = 1 + round % 150;
    CheckCase<float>(round, num_keys, width, {1});
    if (round % 2)
      CheckCase<double>(round + 1000, num_keys, 1 + width / 2, {1});
  }
}

TEST(AnyNumberOfThreadsGivesTheSameBits) {
  for (int round = 0; round < 24; ++round) {
    CheckCase<double>(round, 60000 + round, 5 + 3 * round, {2, 3, 16});
  }
}

TEST(BadBagsAreRefused) {
  const int64_t decreasing[] = {0, 3, 2, 4};
  CHECK_REFUSES("row_splits[2] = 2", CheckBags({3, decreasing}, 4));
  CHECK_REFUSES("from 0 to 5", CheckBags({3, decreasing}, 5));
}

}  // namespace
}  // namespace bhe
