#include "cc/core/budget/shared_gradient.h"

#include <algorithm>
#include <vector>

#include "cc/core/base/dealer.h"
#include "cc/core/base/distinct_keys.h"

namespace bhe {
namespace {

// The sums for the shared rows. Their order of additions follows from the keys
// alone, so any number of threads gives the same bits.
class SharedGradient final : public SharedUpdate {
 public:
  SharedGradient(const Executor& executor, SharedRows& shared, int64_t num_keys,
                 SlotCount before)
      : executor_(executor),
        shared_(shared),
        before_(before),
        threads_(executor.ThreadsFor(num_keys *
                                     (2. * shared.wide.width + kCostPerFind))),
        parts_(std::clamp<int64_t>(num_keys / kKeysPerPart, 1, kMostParts)),
        wide_(
            MakeScratch<float>(parts_ * shared.wide.rows * shared.wide.width)),
        touched_(parts_ * shared.wide.rows),
        num_terms_(shared.narrow.rows > 0 ? kNarrowCodebooks * num_keys : 0),
        dealer_(num_terms_, threads_),
        cells_(MakeScratch<int32_t>(2 * num_terms_)),
        narrow_(MakeScratch<Distinct>(num_terms_)) {}

  void Apply(const SparseGradient& gradient,
             const FinalGradient& final_gradient, const std::vector<Row>& rows,
             const UpdateRule& rule) override {
    const auto run = [&](int64_t tasks, const auto& task) {
      executor_.Run(tasks, threads_, [&](int64_t index) {
        Dispatch(executor_.isa(), [&](auto) BHE_INLINE { task(index); });
      });
    };
    run(parts_, [&](int64_t part) BHE_INLINE {
      SumWide(part, gradient, final_gradient, rows);
    });
    if (num_terms_ > 0) {
      // To NumberKeys, a narrow row is a key and its gradient is a count.
      dealer_.Deal(executor_, gradient.size(),
                   [&](int64_t i, int64_t end, const auto& visit) {
                     for (; i < end; ++i) {
                       if (rows[i] || gradient.blocks[i] == 0) continue;
                       const uint64_t hash = shared_.HashOf(gradient.keys[i]);
                       const float first = final_gradient.Value(i, 0);
                       for (int c = 0; c < kNarrowCodebooks; ++c)
                         visit({shared_.NarrowRow(hash, c), first, 0, 0});
                     }
                   });
    }
    const int64_t wide_tasks = std::min(parts_, shared_.wide.rows);
    run(wide_tasks + dealer_.groups(), [&](int64_t task) BHE_INLINE {
      if (task >= wide_tasks) return ApplyNarrow(task - wide_tasks, rule);
      const int64_t count = shared_.wide.rows;
      for (int64_t row = count * task / wide_tasks;
           row < count * (task + 1) / wide_tasks; ++row)
        ApplyWide(row, rule);
    });
  }

 private:
  // Each part of the keys has sums of its own for the wide rows.
  static constexpr int64_t kKeysPerPart = 2048, kMostParts = 32;

  BHE_INLINE void SumWide(int64_t part, const SparseGradient& gradient,
                          const FinalGradient& final_gradient,
                          const std::vector<Row>& rows) {
    const int64_t count = shared_.wide.rows;
    const auto width = static_cast<int32_t>(shared_.wide.width);
    float buffer[kMaxTableWidth];
    const int64_t end = gradient.size() * (part + 1) / parts_;
    for (int64_t i = gradient.size() * part / parts_; i < end; ++i) {
      if (i + 8 < end) rows[i + 8].PrefetchKey();
      const auto own = static_cast<int32_t>(rows[i] ? rows[i].columns() : 0);
      if (own == width || gradient.blocks[i] == 0) continue;
      const float* __restrict const values = final_gradient.Get(i, buffer);
      const uint64_t hash = shared_.HashOf(gradient.keys[i]);
      for (int codebook = 0; codebook < kWideCodebooks; ++codebook) {
        const int64_t at = part * count + shared_.WideRow(hash, codebook);
        float* __restrict const sum = &wide_[at * width];
        if (!touched_[at]) {
          touched_[at] = true;
          std::fill_n(sum, width, 0.f);
        }
        // From 0, as loads that overlap earlier stores partly would stall.
        for (int32_t c = 0; c < width; ++c) sum[c] += c >= own ? values[c] : 0;
      }
    }
  }

  BHE_INLINE void ApplyWide(int64_t row, const UpdateRule& rule) {
    const SharedMatrix& wide = shared_.wide;
    float* sum = nullptr;
    for (int64_t at = row; at < parts_ * wide.rows; at += wide.rows) {
      if (!touched_[at]) continue;
      float* const part = &wide_[at * wide.width];
      for (int64_t c = 0; sum != nullptr && c < wide.width; ++c)
        sum[c] += part[c];
      if (sum == nullptr) sum = part;
    }
    if (sum == nullptr) return;
    rule.Apply(sum, wide.width, wide.row(row),
               wide.slots_of(row) + before_.Floats(wide.width), wide.width,
               wide.width);
  }

  // Side by side, narrow rows make one long row for the rule.
  BHE_INLINE void ApplyNarrow(int64_t group, const UpdateRule& whole_rule) {
    const UpdateRule rule = whole_rule.ForRowsOfOneValue();
    const int num_slots = rule.num_slots();
    const SharedMatrix& narrow = shared_.narrow;
    Distinct* const rows = narrow_.get() + dealer_.first(group);
    const int32_t count =
        NumberKeys(dealer_.terms(group), dealer_.size(group),
                   cells_.get() + 2 * dealer_.first(group), rows);
    constexpr int kChunk = 64;
    for (int32_t first = 0; first < count; first += kChunk) {
      const int size = std::min(kChunk, count - first);
      float sums[kChunk], values[kChunk], slots[kMaxRuleSlots * kChunk];
      const auto slots_of = [&](int i) {
        return narrow.slots_of(rows[first + i].key) + before_.Floats(1);
      };
      for (int i = 0; i < size; ++i) {
        if (first + i + kChunk < count) {
          __builtin_prefetch(narrow.row(rows[first + i + kChunk].key));
          __builtin_prefetch(slots_of(i + kChunk));
        }
        sums[i] = rows[first + i].count;
        values[i] = *narrow.row(rows[first + i].key);
        for (int s = 0; s < num_slots; ++s)
          slots[s * kChunk + i] = slots_of(i)[s];
      }
      rule.Apply(sums, size, values, slots, kChunk, 1);
      for (int i = 0; i < size; ++i) {
        *narrow.row(rows[first + i].key) = values[i];
        for (int s = 0; s < num_slots; ++s)
          slots_of(i)[s] = slots[s * kChunk + i];
      }
    }
  }

  const Executor& executor_;
  const SharedRows& shared_;
  const SlotCount before_;
  const int threads_;
  const int64_t parts_;
  // [parts, wide rows]. A sum that is not touched holds rubbish.
  Scratch<float> wide_;
  std::vector<char> touched_;
  const int64_t num_terms_;
  Dealer<KeyTerm> dealer_;
  Scratch<int32_t> cells_;
  Scratch<Distinct> narrow_;
};

}  // namespace

std::unique_ptr<SharedUpdate> MakeSharedGradient(const Executor& executor,
                                                 SharedRows& shared,
                                                 int64_t num_keys,
                                                 SlotCount before) {
  return std::make_unique<SharedGradient>(executor, shared, num_keys, before);
}

}  // namespace bhe
