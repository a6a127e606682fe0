#include "cc/core/base/pooling.h"

#include <optional>

#include "cc/core/base/errors.h"

namespace bhe {

Combiner ParseCombiner(std::string_view name) {
  if (name == "none") return Combiner::kNone;
  if (name == "sum") return Combiner::kSum;
  if (name == "mean") return Combiner::kMean;
  if (name == "sqrtn") return Combiner::kSqrtn;
  Refuse("combiner = \"", name,
         "\" is unknown; use \"none\", \"sum\", \"mean\" or \"sqrtn\"");
}

void CheckBags(const Bags& bags, int64_t num_keys) {
  if (bags.first_key(0) != 0 || bags.first_key(bags.count) != num_keys) {
    Refuse("row_splits run from ", bags.first_key(0), " to ",
           bags.first_key(bags.count), ", but must run from 0 to ", num_keys,
           ", the number of IDs");
  }
  if (bags.splits == nullptr) return;
  for (int64_t bag = 0; bag < bags.count; ++bag) {
    if (bags.splits[bag + 1] < bags.splits[bag]) {
      Refuse("row_splits[", bag + 1, "] = ", bags.splits[bag + 1], " follows ",
             bags.splits[bag], ", but row_splits must never decrease");
    }
  }
}

template <typename T>
void ComputeShares(Combiner combiner, const Keys& keys, const Bags& bags,
                   const T* weights, int64_t first_bag, int64_t end_bag,
                   Share<T>* shares) {
  const int64_t* const values = keys.values;
  const std::optional<int64_t> mask = keys.mask;
  for (int64_t bag = first_bag; bag < end_bag; ++bag) {
    const int64_t begin = bags.first_key(bag);
    const int64_t end = bags.first_key(bag + 1);
    for (int64_t i = begin; i < end; ++i) {
      shares[i] = {bag, values[i] == mask    ? 0
                        : weights != nullptr ? weights[i]
                                             : 1};
    }
    if (combiner == Combiner::kSum) continue;
    BagScale bag_scale(combiner);
    for (int64_t i = begin; i < end; ++i) bag_scale.Add(shares[i].factor);
    const double scale = bag_scale.value();
    for (int64_t i = begin; i < end; ++i) {
      shares[i].factor = static_cast<T>(shares[i].factor * scale);
    }
  }
}

template void ComputeShares(Combiner, const Keys&, const Bags&, const float*,
                            int64_t, int64_t, Share<float>*);
template void ComputeShares(Combiner, const Keys&, const Bags&, const double*,
                            int64_t, int64_t, Share<double>*);

}  // namespace bhe
