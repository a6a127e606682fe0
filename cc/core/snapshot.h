// A table as a stream of chunks. docs/saving.md describes the format.
#ifndef BHE_CORE_SNAPSHOT_H_
#define BHE_CORE_SNAPSHOT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cc/core/snapshot_chunk.h"
#include "cc/core/table.h"

namespace bhe {

// The table does not change while its writer lives.
class SnapshotWriter {
 public:
  explicit SnapshotWriter(Table& table, size_t chunk_bytes = 16 << 20);

  // The next chunk, or "" after the last.
  std::string Next();

 private:
  void PutHeader(ChunkWriter& chunk) const;

  const Table::Pause pause_;
  const size_t chunk_bytes_;
  const std::vector<int64_t> keys_;
  std::vector<Parked> parked_;
  uint64_t next_ticket_ = 0;

  bool started_ = false;
  size_t keys_done_ = 0;
  size_t parked_done_ = 0;
  uint64_t checksum_ = 0;
};

// Builds a second table, so the live one is untouched until Finish.
class SnapshotReader {
 public:
  explicit SnapshotReader(Table& table) : table_(table) {}

  // Takes one whole chunk or several. After it throws, so does Finish.
  void Feed(std::string_view chunks);
  void Finish();

 private:
  void GetHeader(ChunkReader& chunk);
  void GetEntry(ChunkReader& chunk);
  void GetParked(ChunkReader& chunk);

  Table& table_;
  std::optional<TableState> state_;
  Parking parking_;
  uint64_t keys_left_ = 0;
  uint64_t parked_left_ = 0;
  std::optional<int64_t> last_key_;
  uint64_t checksum_ = 0;
  bool failed_ = false;
};

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_H_
