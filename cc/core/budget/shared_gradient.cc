#include "cc/core/budget/shared_gradient.h"

#include <algorithm>
#include <vector>

#include "cc/core/base/distinct_keys.h"

namespace bhe {
namespace {

// The sums for the shared rows. They are added in the order of the keys, on one
// thread, so that any number of threads gives the same bits.
class SharedGradient final : public SharedUpdate {
 public:
  SharedGradient(SharedRows& shared, int64_t num_keys, int first_slot)
      : shared_(shared),
        first_slot_(first_slot),
        wide_(shared.wide.rows * shared.wide.width),
        touched_(shared.wide.rows) {
    if (shared.narrow.rows == 0) return;
    terms_.reserve(kNarrowCodebooks * num_keys);
    cells_.reset(new int32_t[2 * kNarrowCodebooks * num_keys]);
    narrow_.reset(new Distinct[kNarrowCodebooks * num_keys]);
  }

  void Apply(Isa isa, const SparseGradient& gradient,
             const FinalGradient& final_gradient, const std::vector<Row>& rows,
             const UpdateRule& rule) override {
    Dispatch(isa, [&](auto) BHE_INLINE {
      float buffer[kMaxTableWidth];
      for (int64_t i = 0; i < gradient.size(); ++i) {
        const int64_t own = rows[i] ? rows[i].columns() : 0;
        if (own < shared_.wide.width && gradient.blocks[i] > 0)
          Add(gradient.keys[i], own, final_gradient.Get(i, buffer));
      }
      ApplySums(rule);
    });
  }

 private:
  // Takes the columns from `begin` on.
  BHE_INLINE void Add(int64_t key, int64_t begin,
                      const float* __restrict gradient) {
    const uint64_t hash = shared_.HashOf(key);
    const int64_t width = shared_.wide.width;
    for (int codebook = 0; codebook < kWideCodebooks; ++codebook) {
      const int64_t row = shared_.WideRow(hash, codebook);
      touched_[row] = true;
      float* __restrict const sum = &wide_[row * width];
      // From 0, as loads that overlap earlier stores partly would stall.
      for (int32_t c = 0; c < static_cast<int32_t>(width); ++c)
        sum[c] += c >= static_cast<int32_t>(begin) ? gradient[c] : 0;
    }
    if (begin > 0 || shared_.narrow.rows == 0) return;
    for (int codebook = 0; codebook < kNarrowCodebooks; ++codebook)
      terms_.push_back({shared_.NarrowRow(hash, codebook), gradient[0], 0, 0});
  }

  BHE_INLINE void ApplySums(const UpdateRule& rule) {
    const int num_slots = rule.num_slots();
    const SharedMatrix &wide = shared_.wide, &narrow = shared_.narrow;
    for (int64_t row = 0; row < wide.rows; ++row) {
      if (!touched_[row]) continue;
      rule.Apply(&wide_[row * wide.width], wide.width, wide.row(row),
                 wide.slots_of(row) + first_slot_ * wide.width, wide.width);
    }
    // Side by side, narrow rows make one long row for the rule.
    const int32_t count =
        NumberKeys(terms_.data(), terms_.size(), cells_.get(), narrow_.get());
    constexpr int kChunk = 128;
    for (int32_t first = 0; first < count; first += kChunk) {
      const int size = std::min(kChunk, count - first);
      float sums[kChunk], values[kChunk], slots[kMaxRuleSlots * kChunk];
      const auto slots_of = [&](int i) {
        return narrow.slots_of(narrow_[first + i].key) + first_slot_;
      };
      for (int i = 0; i < size; ++i) {
        sums[i] = narrow_[first + i].count;
        values[i] = narrow.values.data()[narrow_[first + i].key];
        for (int s = 0; s < num_slots; ++s)
          slots[s * kChunk + i] = slots_of(i)[s];
      }
      rule.Apply(sums, size, values, slots, kChunk);
      for (int i = 0; i < size; ++i) {
        narrow.values.data()[narrow_[first + i].key] = values[i];
        for (int s = 0; s < num_slots; ++s)
          slots_of(i)[s] = slots[s * kChunk + i];
      }
    }
  }

  const SharedRows& shared_;
  const int first_slot_;
  std::vector<float> wide_;
  std::vector<char> touched_;
  // To NumberKeys, a narrow row is a key and its gradient is a count.
  std::vector<KeyTerm> terms_;
  std::unique_ptr<int32_t[]> cells_;
  std::unique_ptr<Distinct[]> narrow_;
};

}  // namespace

std::unique_ptr<SharedUpdate> MakeSharedGradient(SharedRows& shared,
                                                 int64_t num_keys,
                                                 int first_slot) {
  return std::make_unique<SharedGradient>(shared, num_keys, first_slot);
}

}  // namespace bhe
