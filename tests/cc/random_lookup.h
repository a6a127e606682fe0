// A lookup of any scheme, fusion and combiner, and what the core makes of it.
#ifndef BHE_TESTS_CC_RANDOM_LOOKUP_H_
#define BHE_TESTS_CC_RANDOM_LOOKUP_H_

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "cc/core/hashed/lookup.h"
#include "cc/core/hashed/lookup_gradient.h"
#include "tests/cc/threads.h"

namespace bhe::testing {

template <typename T>
struct Result {
  std::vector<T> output;
  std::vector<int64_t> rows;
  std::vector<T> gradient;
};

template <typename T>
struct RandomLookup {
  RandomLookup(const RandomLookup&) = delete;  // `inputs` points into it.
  RandomLookup(uint64_t seed, int64_t num_keys, int64_t width) : random(seed) {
    options.scheme = std::vector{"succession", "skip", "modulo",
                                 "quotient_remainder"}[Below(4)];
    options.seed = random();
    options.length = 8 + Below(22);
    options.t = options.scheme == "skip" ? 1 + Below(4) : 3 + Below(11);
    options.shared_table = Below(3) == 0;
    options.num_bins = 1 + Below(30000);
    options.num_hashes = 1 + Below(3);
    options.input_dim = 5000;
    options.num_remainders = 1 + Below(100);
    plan = {RowScheme(options), Fusion(Below(4)), Combiner(Below(4))};

    weights = Values(num_keys);
    for (int64_t i = 0; i < num_keys; ++i)
      keys.push_back(Below(1 + Below(5000)));
    while (splits.back() < num_keys) {
      const int64_t size = plan.pooled() ? Below(Below(20) ? 6 : 700) : 1;
      splits.push_back(std::min(num_keys, splits.back() + size));
    }
    inputs = {
        nullptr,
        0,
        width,
        {keys.data(), num_keys},
        {int64_t(splits.size()) - 1, plan.pooled() ? splits.data() : nullptr}};
    if (plan.pooled() && Below(2)) inputs.weights = weights.data();
    if (num_keys > 0 && Below(2)) inputs.keys.mask = keys[Below(num_keys)];
    if (plan.scheme.hashing() && Below(2)) {
      inputs.keys.features = kFeatures;
      inputs.keys.feature_period = 3;
    }
    Resize();
  }

  // Draws a matrix and an upstream gradient that suit the plan and the inputs.
  void Resize() {
    matrix = Values(plan.scheme.num_rows() * inputs.width);
    inputs.matrix = matrix.data();
    inputs.matrix_rows = plan.scheme.num_rows();
    upstream = Values(inputs.bags.count * plan.segments() * inputs.width);
    CheckLookup(plan, inputs);
  }

  Result<T> Run(Isa isa, int threads) const {
    const Executor executor = WithThreads(isa, threads);
    const DistinctRows distinct(executor, plan.scheme, inputs.keys);
    Result<T> result{std::vector<T>(upstream.size(), NAN),
                     {distinct.rows(), distinct.rows() + distinct.size()},
                     std::vector<T>(distinct.size() * inputs.width, NAN)};
    Lookup(executor, plan, inputs, result.output.data());
    LookupGradient(executor, plan, inputs, distinct, upstream.data(),
                   result.gradient.data());
    return result;
  }

  static constexpr int32_t kFeatures[] = {0, 2, 1};

  int64_t Below(int64_t end) { return random() % end; }

  // Positive, so that no sum cancels and errors can be relative.
  std::vector<T> Values(int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = 0.5 + Below(1000) / 999.0;
    return values;
  }

  std::mt19937_64 random;
  SchemeOptions options;
  LookupPlan plan;
  LookupInputs<T> inputs;
  std::vector<T> matrix, weights, upstream;
  std::vector<int64_t> keys, splits{0};
};

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_RANDOM_LOOKUP_H_
