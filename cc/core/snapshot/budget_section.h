// All that a snapshot has only if its table has a budget: a first chunk, and
// after the header the shared rows and the sketch. For any other table nothing
// is ever due, and the checks pass. docs/internals/formats.md describes the
// format.
#ifndef BHE_CORE_SNAPSHOT_BUDGET_SECTION_H_
#define BHE_CORE_SNAPSHOT_BUDGET_SECTION_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "cc/core/budget/budget_policy.h"
#include "cc/core/snapshot/chunk.h"
#include "cc/core/table/table.h"

namespace bhe {

class BudgetSection {
 public:
  explicit BudgetSection(const Table& table);

  bool exists() const { return options_ != nullptr; }
  // Whether the first chunk, or any of the arrays, is still to come.
  bool head_due() const { return head_due_; }
  bool arrays_due() const { return !arrays_.empty(); }

  // Writing. The state must not change from the first call to the last.
  std::string PutHead(const TableState& state, uint64_t& checksum);
  void PutArrays(size_t most_bytes, ChunkWriter& chunk);

  // Reading, in this order. The first five throw if the snapshot does not do.
  void GetHead(ChunkReader& stream, uint64_t& checksum);
  void CheckWidth(int64_t width) const;
  // Gives the new table its gauges, and room for the arrays.
  void Prepare(TableState& state);
  void GetArrays(ChunkReader& chunk);
  void CheckComplete(const TableState& state) const;
  // Gives the new table the budget of the live one, or throws if that would
  // lose too much.
  void Finish(TableState& state) const;

 private:
  struct Head {
    int64_t memory;
    int64_t wide_codebook_rows;
    int64_t narrow_codebook_rows;
    int64_t sketch_size;
    BudgetGauges gauges;
  };
  static_assert(sizeof(Head) == 64);
  struct Bytes {
    char* data;
    size_t size;
  };

  void ListArrays(const TableState& state);
  // The next bytes of one array.
  Bytes NextBytes(size_t most);

  const Table& table_;
  const BudgetOptions* const options_;
  bool head_due_;
  Head head_ = {};
  int64_t narrow_places_ = 0;
  int64_t narrow_rows_due_ = 0;
  int64_t squeezed_ = 0, halved_ = 0;
  bool in_frozen_order_ = false;  // The narrow rows, before version 3.
  std::optional<Census> census_;
  std::deque<Bytes> arrays_;  // What is still to be written or read.
};

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_BUDGET_SECTION_H_
