// Deals terms into groups on any number of threads. Within a group they keep
// their order, so the result does not depend on that number.
#ifndef BHE_CORE_BASE_DEALER_H_
#define BHE_CORE_BASE_DEALER_H_

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "cc/core/base/executor.h"
#include "cc/core/base/recycler.h"

namespace bhe {

template <typename Term>
class Dealer {
 public:
  // Takes all the memory for up to `limit` terms.
  Dealer(int64_t limit, int threads)
      : threads_(threads),
        parts_(threads > 1 ? std::min(4 * threads, kMostParts) : 1),
        terms_(MakeScratch<Term>(limit)) {
    while (groups_ < kMostGroups && groups_ * kTermsPerGroup < limit)
      groups_ *= 2;
    next_.resize(parts_ * groups_);
    first_.resize(groups_ + 1);
  }

  // A power of two, which follows from the limit alone.
  int64_t groups() const { return groups_; }
  // The place of a group's first term among all terms.
  int64_t first(int64_t group) const { return first_[group]; }
  int64_t size(int64_t group) const {
    return first_[group + 1] - first_[group];
  }
  Term* terms(int64_t group) const { return terms_.get() + first_[group]; }

  // `for_each_term(begin, end, visit)` calls `visit(term)` for the terms of a
  // range of `items`. A term's group follows from its `key`.
  template <typename ForEachTerm>
  void Deal(const Executor& executor, int64_t items,
            const ForEachTerm& for_each_term) {
    const auto pass = [&](const auto& use) {
      executor.Run(parts_, threads_, [&](int64_t part) {
        int64_t next[kMostGroups];
        std::copy_n(&next_[part * groups_], groups_, next);
        const uint64_t mask = groups_ - 1;
        for_each_term(
            items * part / parts_, items * (part + 1) / parts_,
            [&](const Term& term) {
              use(term, next[term.key * 0xD6E8FEB86659FD93ull >> 56 & mask]++);
            });
        std::copy_n(next, groups_, &next_[part * groups_]);
      });
    };
    pass([](const Term&, int64_t) {});
    int64_t place = 0;
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t part = 0; part < parts_; ++part)
        place += std::exchange(next_[part * groups_ + group], place);
      first_[group + 1] = place;
    }
    pass([to = terms_.get()](const Term& term, int64_t at) { to[at] = term; });
  }

 private:
  // A group is one thread's task, and small enough for a near cache.
  static constexpr int64_t kTermsPerGroup = 1024, kMostGroups = 256;
  static constexpr int kMostParts = 64;

  int threads_;
  int64_t parts_;
  int64_t groups_ = 1;
  Scratch<Term> terms_;
  std::vector<int64_t> next_;  // [parts, groups]
  std::vector<int64_t> first_;
};

}  // namespace bhe

#endif  // BHE_CORE_BASE_DEALER_H_
