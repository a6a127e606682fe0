// The framing of a snapshot. docs/internals/formats.md describes the format.
#ifndef BHE_CORE_SNAPSHOT_CHUNK_H_
#define BHE_CORE_SNAPSHOT_CHUNK_H_

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/base/hash.h"

namespace bhe {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

inline constexpr uint32_t kSnapshotMagic = 0x54454842;  // "BHET"
inline constexpr uint32_t kPartMagic = 0x50454842;      // "BHEP"
inline constexpr uint32_t kDeltaMagic = 0x44454842;     // "BHED"
inline constexpr uint32_t kBudgetMagic = 0x41454842;    // "BHEA"
inline constexpr size_t kChunkHeadBytes = 16;

// The format version that this release writes. It reads all up to that.
constexpr uint32_t VersionOf(uint32_t magic) {
  return magic == kSnapshotMagic ? 4 : magic == kBudgetMagic ? 3 : 1;
}

template <typename... Pieces>
[[noreturn]] void RefuseSnapshot(const Pieces&... pieces) {
  Refuse("the snapshot was not loaded, and the table is unchanged: ",
         pieces...);
}

inline void RequireSound(bool holds) {
  if (!holds) RefuseSnapshot("it is damaged, as it holds impossible values");
}

// Of steps, folds, evictions or edits, with room to go on counting.
inline bool IsCount(int64_t count) {
  return count >= 0 && count < INT64_MAX / 2;
}

inline bool IsFrequency(float value) {
  return value >= 0 && std::isfinite(value);
}

// Each chunk's sum starts from that of the chunk before, so chunks that are
// missing, swapped or from another snapshot fail too.
inline uint64_t Checksum(uint64_t sum, std::string_view bytes) {
  size_t at = 0;
  for (uint64_t word; at + 8 <= bytes.size(); at += 8) {
    std::memcpy(&word, bytes.data() + at, 8);
    sum = Hash(word, sum);
  }
  uint64_t rest = 0;
  std::memcpy(&rest, bytes.data() + at, bytes.size() - at);
  return Hash(rest, sum);
}

class ChunkWriter {
 public:
  explicit ChunkWriter(uint32_t magic = kSnapshotMagic) {
    Put(magic);
    Put(VersionOf(magic));
    Put(uint64_t{0});
  }

  size_t size() const { return bytes_.size(); }

  template <typename T>
  void Put(const T* values, size_t count) {
    if (count > 0)
      bytes_.append(reinterpret_cast<const char*>(values), count * sizeof(T));
  }
  template <typename T>
  void Put(T value) {
    Put(&value, 1);
  }

  // Returns the whole chunk, and advances `checksum`.
  std::string Finish(uint64_t& checksum) {
    const uint64_t length = bytes_.size() - kChunkHeadBytes;
    std::memcpy(bytes_.data() + 8, &length, 8);
    Put(checksum = Checksum(checksum, bytes_));
    return std::move(bytes_);
  }

 private:
  std::string bytes_;
};

// Never reads past its bytes.
class ChunkReader {
 public:
  explicit ChunkReader(std::string_view bytes, uint32_t version = 0)
      : rest_(bytes), version_(version) {}

  uint32_t version() const { return version_; }  // Of a chunk's payload.
  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  uint32_t PeekMagic() const { return ChunkReader(rest_).Get<uint32_t>(); }

  // Throws unless `count` items of `size` bytes remain.
  void Expect(uint64_t count, size_t size) const {
    if (count > rest_.size() / size)
      RefuseSnapshot("it is cut short or damaged");
  }
  template <typename T>
  void Get(T* values, uint64_t count) {
    Expect(count, sizeof(T));
    if (count > 0) std::memcpy(values, rest_.data(), count * sizeof(T));
    rest_.remove_prefix(count * sizeof(T));
  }
  template <typename T>
  T Get() {
    T value;
    Get(&value, 1);
    return value;
  }
  std::string_view GetBytes(uint64_t count) {
    Expect(count, 1);
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  template <typename T>
  void GetVector(std::vector<T>& values, uint64_t count) {
    Expect(count, sizeof(T));
    values.resize(count);
    Get(values.data(), count);
  }

  // Takes one whole chunk, advances `checksum`, and returns its payload.
  ChunkReader GetChunk(uint32_t magic, uint64_t& checksum) {
    const std::string_view chunk = rest_;
    if (const auto found = Get<uint32_t>(); found != magic) {
      if (found == kBudgetMagic)
        RefuseSnapshot("it is an AdaptiveEmbedding's; load it into one");
      if (magic == kBudgetMagic)
        RefuseSnapshot("these bytes are not an AdaptiveEmbedding's snapshot");
      RefuseSnapshot(
          "these bytes are not a table's ",
          magic == kDeltaMagic ? "delta; use export_delta()" : "snapshot",
          found == kDeltaMagic ? "; use apply_delta()" : "");
    }
    const auto version = Get<uint32_t>();
    if (version < 1 || version > VersionOf(magic)) {
      RefuseSnapshot("it has format version ", version,
                     ", but this release reads up to ", VersionOf(magic),
                     "; upgrade tensorflow_bhe");
    }
    const auto length = Get<uint64_t>();
    const std::string_view payload = GetBytes(length);
    checksum = Checksum(checksum, chunk.substr(0, kChunkHeadBytes + length));
    if (Get<uint64_t>() != checksum)
      RefuseSnapshot("it is damaged, as a checksum differs");
    return ChunkReader(payload, version);
  }

 private:
  std::string_view rest_;
  uint32_t version_;
};

inline int64_t GetCount(ChunkReader& chunk) {
  const auto count = chunk.Get<int64_t>();
  RequireSound(IsCount(count));
  return count;
}

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_CHUNK_H_
