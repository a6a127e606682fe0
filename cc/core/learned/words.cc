#include "cc/core/learned/words.h"

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

// A window is three digits. Its lowest is new at its place, and the other two
// are its head. Its lower two are the head of the place below.
constexpr int kDigits = 16, kHeads = kDigits * kDigits;

template <int kBytes>
class WordSearch {
 public:
  BHE_INLINE WordSearch(const RowCosts& costs, const WordReaders& readers,
                        int code_bits)
      : costs_(costs), readers_(readers), code_bits_(code_bits) {}

  // The best word for the points from `begin` to `end`, which all read it.
  BHE_INLINE uint64_t Search(int64_t begin, int64_t end) {
    std::fill_n(least_, kHeads, 0.f);
    for (int place = kPlacesPerWord - 1; place >= 0; --place) {
      for (int head = 0; head < kHeads; ++head) {
        for (int k = 0; k < kDigits; k += kLanes)
          L::Store(least_[head] - Floats{}, totals_ + head * kDigits + k);
      }
      while (end > begin && readers_.places[end - 1] % kPlacesPerWord == place)
        AddPoint(--end);
      ChooseTopDigits(top_digits_[place]);
    }
    uint64_t word = std::min_element(least_, least_ + kHeads) - least_;
    for (int place = 0; place < kPlacesPerWord; ++place) {
      const uint64_t digit = top_digits_[place][word >> 4 * place];
      word |= digit << (4 * place + 8);
    }
    return word;
  }

 private:
  using L = Lanes<kBytes>;
  using Floats = typename L::Floats;
  using Ints = typename L::Ints;
  static constexpr int kLanes = L::kCount;

  // A window's lowest digit is added to the top four bits of its code. So with
  // the costs ordered by the code's other bits first, and each run of 16 laid
  // out twice, the 16 windows of one head have adjacent costs.
  BHE_INLINE int RunIndex(uint32_t code) const {
    const int low_bits = code_bits_ - 4;
    return (code & ((1 << low_bits) - 1)) * 2 * kDigits + (code >> low_bits);
  }

  BHE_INLINE void AddPoint(int64_t point) {
    alignas(64) float costs[kMaxCodebookRows] = {};
    // Taking off the least keeps light points from being rounded away.
    const float least = costs[costs_.Compute<kBytes>(point, costs)];
    const float weight = readers_.weights[point];
    const int codes = 1 << code_bits_, rows = costs_.rows();
    std::fill_n(runs_, 2 * codes, weight * (costs[0] - least));
    for (int row = 1; row < rows; ++row) {
      const int index = RunIndex(codes - rows + row);
      runs_[index] = runs_[index + kDigits] = weight * (costs[row] - least);
    }
    int starts[kHeads];
    const uint32_t step = readers_.salts[point] * kDigits;
    for (uint32_t head = 0; head < kHeads; ++head)
      starts[head] = RunIndex(step * head >> (32 - code_bits_));
    for (int head = 0; head < kHeads; ++head) {
      for (int k = 0; k < kDigits; k += kLanes) {
        float* totals = totals_ + head * kDigits + k;
        L::Store(L::Load(totals) + L::Load(runs_ + starts[head] + k), totals);
      }
    }
  }

  BHE_INLINE void ChooseTopDigits(int32_t* digits) {
    for (int low = 0; low < kHeads; low += kLanes) {
      Floats least = L::Load(totals_ + low);
      Ints chosen{};
      for (int digit = 1; digit < kDigits; ++digit) {
        const Floats next = L::Load(totals_ + digit * kHeads + low);
        const Ints lower = next < least;
        chosen = lower ? Ints{} + digit : chosen;
        least = lower ? next : least;
      }
      L::Store(least, least_ + low);
      L::Store(chosen, digits + low);
    }
  }

  const RowCosts& costs_;
  const WordReaders readers_;
  const int code_bits_;
  // The least cost of the places so far, by this place's window and by the next
  // place's head.
  alignas(64) float totals_[kHeads * kDigits];
  alignas(64) float least_[kHeads];
  alignas(64) float runs_[2 << kMaxCodeBits];
  // For each place, the best top digit above each pair of lower ones.
  alignas(64) int32_t top_digits_[kPlacesPerWord][kHeads];
};

}  // namespace

void EncodeWords(const Executor& executor, const RowCosts& costs,
                 const WordReaders& readers, int64_t code_bits,
                 int64_t num_words, uint64_t* words, uint8_t* rows) {
  if (code_bits < kMinCodeBits || code_bits > kMaxCodeBits ||
      costs.rows() > 1 << code_bits) {
    Refuse("code_bits = ", code_bits, " is impossible; use ", kMinCodeBits,
           " to ", kMaxCodeBits, ", and enough for ", costs.rows(), " rows");
  }
  const int64_t* places = readers.places;
  const int64_t count = costs.count();
  if (!std::is_sorted(places, places + count) ||
      (count > 0 &&
       (places[0] < 0 || places[count - 1] / kPlacesPerWord >= num_words))) {
    Refuse("places must ascend, and lie in the ", num_words, " words");
  }
  if (num_words == 0) return;

  constexpr double kCostPerPass = kHeads * kDigits / 4;
  const double cost =
      kPlacesPerWord * kCostPerPass +
      (costs.cost_per_point() + kCostPerPass) * count / num_words;
  executor.ForRanges(num_words, cost, [&](int64_t word, int64_t end_word) {
    Dispatch(executor.isa(), [&](auto bytes) BHE_INLINE {
      WordSearch<decltype(bytes)::value> search(costs, readers, code_bits);
      int64_t end =
          std::lower_bound(places, places + count, word * kPlacesPerWord) -
          places;
      for (; word < end_word; ++word) {
        const int64_t begin = end;
        while (end < count && places[end] / kPlacesPerWord == word) ++end;
        words[word] = begin == end ? 0 : search.Search(begin, end);
        for (int64_t i = begin; i < end; ++i) {
          rows[i] = RowOfWindow(words[word] >> places[i] % kPlacesPerWord * 4,
                                readers.salts[i], code_bits, costs.rows());
        }
      }
    });
  });
}

}  // namespace bhe
