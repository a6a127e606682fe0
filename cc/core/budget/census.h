// The counts of a uniform sample of the distinct keys, from which those of all
// keys are estimated. Unlike the rows and the sketch, it does not depend on how
// the budget is spent now, and it tells a key that recurs from one that does
// not.
#ifndef BHE_CORE_BUDGET_CENSUS_H_
#define BHE_CORE_BUDGET_CENSUS_H_

#include <cstdint>
#include <vector>

namespace bhe {

// A key's hash picks a cell and a rank, and a cell follows the key with the
// lowest rank that has come to it.
class KeySample {
 public:
  struct Member {
    uint32_t rank = UINT32_MAX;
    float count = 0;
  };

  static constexpr uint64_t kMostCells = 1024;
  static bool Possible(uint64_t cells) {
    return cells > 0 && cells <= kMostCells && (cells & (cells - 1)) == 0;
  }

  explicit KeySample(std::vector<Member> cells);
  const std::vector<Member>& cells() const { return cells_; }

  // The mean rank, as a share of all ranks, is a key's chance to be in a cell.
  double KeysForEachCell() const {
    return 0x1p32 * cells_.size() / (sum_of_ranks_ + 1);
  }
  bool MayEnter(uint64_t hash) const {
    const uint64_t bits = hash * kMixer;
    return static_cast<uint32_t>(bits >> 22) <=
           cells_[bits >> 54 & (cells_.size() - 1)].rank;
  }
  // The key's cell, or null if it is not in the sample.
  Member* Enter(uint64_t hash) {
    const uint64_t bits = hash * kMixer;
    Member& cell = cells_[bits >> 54 & (cells_.size() - 1)];
    const auto rank = static_cast<uint32_t>(bits >> 22);
    if (rank > cell.rank) return nullptr;
    sum_of_ranks_ -= cell.rank - rank;
    if (rank < cell.rank) cell = {rank, 0};
    return &cell;
  }
  // Its count, and a share of an occurrence that separates equal ones.
  float Jittered(const Member& cell) const;
  void Scale(float factor);
  void Clear();

 private:
  static constexpr uint64_t kMixer = 0x9E3779B97F4A7C15ull;

  std::vector<Member> cells_;
  uint64_t sum_of_ranks_ = 0;
};

// Snapshots hold this struct.
struct CensusGauges {
  double total = 0;  // Of all keys' counts.
  // The price, if own rows had all of the room.
  double bar = 0;
  // Of late: occurrences, those that were a key's first, and the others that
  // would have found no row at that price.
  double recent = 0;
  double firsts = 0;
  double missed = 0;
};

class Census {
 public:
  // It takes up to 4 bytes for each byte of `memory`.
  explicit Census(int64_t memory);

  void Add(uint64_t hash, float occurrences) {
    AddToTotal(occurrences);
    AddToSample(hash, occurrences);
  }
  // Add in two parts. The second may be left out for a key that fails Samples.
  void AddToTotal(double occurrences) {
    gauges.total += occurrences;
    gauges.recent += occurrences;
  }
  bool Samples(uint64_t hash) const {
    return sample.MayEnter(hash) || next.MayEnter(hash);
  }
  void AddToSample(uint64_t hash, float occurrences) {
    if (KeySample::Member* const cell = next.Enter(hash))
      cell->count += occurrences;
    if (KeySample::Member* const cell = sample.Enter(hash))
      Count(*cell, occurrences);
  }
  void Scale(float factor);
  // Forgets the keys that have not come since the last call.
  void Forget();
  // Scales down what happened of late.
  void Fade(double factor);

  // `widths` are those that an own row can have, and `room` is in frozen bytes.
  void SetBar(const std::vector<int64_t>& widths, int64_t room);
  // Replaces what happened of late with what the counts foretell.
  void Foretell();

  // The occurrences of all keys whose count is above `low` and at most `high`.
  double Occurrences(double low, double high) const;

  KeySample sample;
  KeySample next;  // Since the last Forget. It takes over at the next one.
  CensusGauges gauges;

 private:
  void Count(KeySample::Member& cell, float occurrences);
};

}  // namespace bhe

#endif  // BHE_CORE_BUDGET_CENSUS_H_
