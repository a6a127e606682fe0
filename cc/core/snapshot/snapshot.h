// A table as a stream of chunks. docs/internals/formats.md describes the
// format.
#ifndef BHE_CORE_SNAPSHOT_SNAPSHOT_H_
#define BHE_CORE_SNAPSHOT_SNAPSHOT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cc/core/snapshot/budget_section.h"
#include "cc/core/snapshot/chunk.h"
#include "cc/core/snapshot/optimizer_section.h"
#include "cc/core/table/table.h"

namespace bhe {

// The table does not change while its writer lives.
class SnapshotWriter {
 public:
  explicit SnapshotWriter(Table& table, size_t chunk_bytes = kChunkBytes);
  // The body of a delta: only these ascending keys, and no gradient.
  SnapshotWriter(Table& table, std::vector<int64_t> keys, uint64_t checksum);

  // The next chunk, or "" after the last.
  std::string Next();

 private:
  static constexpr size_t kChunkBytes = 16 << 20;

  void PutHeader(ChunkWriter& chunk) const;
  void PutEntries(ChunkWriter& chunk);

  const Table::Pause pause_;
  const size_t chunk_bytes_;
  const std::vector<int64_t> keys_;
  const std::vector<SavedGradient> gradients_;

  bool part_due_ = false;
  bool started_ = false;
  BudgetSection budget_;
  size_t keys_done_ = 0;
  size_t gradients_done_ = 0;
  uint64_t checksum_ = 0;
};

// Builds a second table, so the live one is untouched until Finish.
//
// It takes one snapshot, or those of a spread table's parts in ascending order,
// and keeps the keys that the table owns. Parts that cannot have any may be
// left out.
class SnapshotReader {
 public:
  explicit SnapshotReader(Table& table, uint64_t checksum = 0)
      : table_(table), checksum_(checksum), budget_(table) {}

  // Takes one whole chunk or several. After it throws, so does all else.
  void Feed(std::string_view chunks);
  // Throws unless all has come.
  void CheckComplete() const;

  // Under the table's lock, `install` gets its state and the one that was read.
  void FinishWith(const std::function<void(TableState&, TableState&)>& install);
  // Replaces the table, but keeps what its optimizers may still want.
  // `weights_only` says that no optimizer is loaded along with it.
  void Finish(bool weights_only = false);

 private:
  // A part's keys can be the table's only if their indices agree modulo this.
  int64_t Period() const;
  void GetPart(ChunkReader& chunk);
  void GetHeader(ChunkReader& chunk);
  void GetEntries(ChunkReader& chunk);
  RowImage GetEntry(ChunkReader& chunk);

  Table& table_;
  uint64_t checksum_;
  std::optional<TableState> state_;
  int64_t parts_merged_ = 0;
  bool failed_ = false;
  BudgetSection budget_;

  // Of the part that is being read.
  Part part_;
  SlotCount slots_;
  bool keeps_slots_ = false;  // Whether they are those of the whole table.
  bool header_due_ = true;
  uint64_t keys_left_ = 0;
  uint64_t gradients_left_ = 0;
  std::optional<int64_t> last_key_;
};

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_SNAPSHOT_H_
