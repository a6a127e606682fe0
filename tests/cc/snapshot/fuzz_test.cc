// Feeds the readers damaged snapshots and deltas whose checksums are right, so
// that the damage gets past them. BHE_FUZZ_RUNS and BHE_FUZZ_SEED make a long
// run.
#include <cstdlib>
#include <cstring>

#include "cc/core/snapshot/delta.h"
#include "tests/cc/allocator.h"
#include "tests/cc/training.h"

namespace bhe {
namespace {

using namespace testing;

const Executor kAlone;
// For all that a reader allocates. The files have a few kilobytes.
constexpr int64_t kMemoryCap = 4 << 20;

int64_t Setting(const char* name, int64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

struct Chunk {
  uint32_t magic, version;
  std::string payload;
};

std::vector<Chunk> Split(std::string_view bytes) {
  std::vector<Chunk> chunks;
  for (ChunkReader stream(bytes); !stream.empty(); stream.Get<uint64_t>()) {
    chunks.push_back({stream.Get<uint32_t>(), stream.Get<uint32_t>(),
                      std::string(stream.GetBytes(stream.Get<uint64_t>()))});
  }
  return chunks;
}

std::string Join(const std::vector<Chunk>& chunks) {
  std::string all;
  uint64_t sum = 0;
  const auto put = [&](auto value) {
    all.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  for (const Chunk& chunk : chunks) {
    const size_t start = all.size();
    put(chunk.magic);
    put(chunk.version);
    put(uint64_t{chunk.payload.size()});
    all += chunk.payload;
    if (chunk.magic == kPartMagic) sum = 0;
    put(sum = Checksum(sum, std::string_view(all).substr(start)));
  }
  return all;
}

void Damage(std::vector<Chunk>& chunks, std::mt19937_64& random) {
  // Counts at their limits, and the floats -1, infinity and NaN.
  constexpr uint64_t kEdges[] = {0,
                                 1,
                                 2,
                                 255,
                                 1 << 20,
                                 1ull << 32,
                                 INT64_MAX,
                                 1ull << 63,
                                 ~0ull,
                                 ~1ull,
                                 0xBF800000,
                                 0x7F800000,
                                 0x7FC00000,
                                 0x7FFull << 52,
                                 INT64_MAX / 2 - 1};
  const auto at = chunks.begin() + random() % chunks.size();
  std::string& payload = at->payload;
  // A header's fields lie at its two ends, around the initial values.
  const size_t reach =
      random() % 3 ? std::min<size_t>(payload.size(), 90) : payload.size();
  size_t offset = random() % (reach + 1);
  if (random() % 2) offset = payload.size() - offset;
  const size_t rest = payload.size() - offset;
  switch (random() % 12) {
    case 0:
      return payload.resize(offset);
    case 1:
      return void(payload.insert(offset, random() % 40, char(random())));
    case 2:
      return void(chunks.insert(at, Chunk(chunks[random() % chunks.size()])));
    case 3:
      if (chunks.size() > 1) chunks.erase(at);
      return;
    case 4:
    case 5:
    case 6:
      if (rest > 0) payload[offset] ^= 1 << random() % 8;
      return;
    default:
      std::memcpy(&payload[offset], &kEdges[random() % std::size(kEdges)],
                  std::min(rest, size_t{1} << random() % 4));
  }
}

// `read(table, bytes)` must refuse and change nothing, or give a sound table.
template <typename Read>
void Fuzz(const TableOptions& options, const std::string& start,
          const std::string& good, const Read& read) {
  std::mt19937_64 random(Setting("BHE_FUZZ_SEED", 0));
  const std::vector<Chunk> whole = Split(good);
  CHECK(Join(whole) == good);
  std::unique_ptr<Table> table;
  std::string before;
  const auto reset = [&] {
    table = TableWith(options);
    Load(*table, start);
    before = Save(*table);
  };
  reset();

  for (size_t c = 0; c < whole.size(); ++c) {
    std::vector<Chunk> future = whole;
    ++future[c].version;
    CHECK_REFUSES("upgrade", read(*table, Join(future)));
  }
  int64_t accepted = 0;
  const int64_t runs = Setting("BHE_FUZZ_RUNS", 1500);
  for (int64_t run = 0; run < runs; ++run) {
    std::vector<Chunk> chunks = whole;
    do Damage(chunks, random);
    while (random() % 3 == 0);
    const std::string bytes = Join(chunks);
    std::string refusal;
    CHECK(!RunsOut({INT64_MAX, kMemoryCap},
                   [&] { refusal = Refusal([&] { read(*table, bytes); }); }));
    if (!refusal.empty()) {
      CHECK(refusal.find("unchanged") != std::string::npos);
      CHECK(Save(*table) == before);
      continue;
    }
    ++accepted;
    CheckStructure(*table);
    Load(*TableWith(options), Save(*table));
    // A value that is not a number may be refused, but nothing may crash.
    Refusal([&] { Train(kAlone, *table, 2, 20); });
    CheckStructure(*table);
    reset();
  }
  CHECK(accepted > 0 && accepted < runs);
}

// With a gradient waiting.
// The first of two batches, by a second optimizer.
void AccumulateBatch(Table& table, const std::vector<float>& receipts) {
  const auto terms = table.WithPending([&](PendingGradients& pending) {
    return pending.Resolve(receipts.data(), "table");
  });
  Update update{{}, {RuleKind::kAdagrad, 0.1}};
  update.caller.token = 1;
  update.caller.accumulation_steps = 2;
  std::vector<float> zeros(kReceiptSize), receipt(kReceiptSize);
  table.Accumulate(kAlone, update, terms, zeros.data(), receipt.data());
}

std::string Trained(const TableOptions& options, int steps, int64_t count) {
  const auto table = TableWith(options);
  Train(kAlone, *table, steps, count);
  std::mt19937_64 random(5);
  AccumulateBatch(*table, LookUpWithGradient(kAlone, *table, 4, random));
  return Save(*table, 300);
}

TEST(FuzzedSnapshotsAreRefusedOrSound) {
  TableOptions halves = GradedOptions(1, {30}, 1, PolicyRule::kDeepRec);
  halves.value_type = ValueType::kFloat16;
  for (const TableOptions& options :
       {GradedOptions(1, 30), halves, BudgetedOptions(2, 300)}) {
    Fuzz(options, Trained(options, 1, 4), Trained(options, 15, 60), Load);
  }
}

TEST(FuzzedPartsAreRefusedOrSound) {
  const TableOptions options = GradedOptions(1, 30);
  std::string parts;
  for (const int index : {0, 1}) {
    TableOptions shard = options;
    shard.part = {index, 2};
    const auto table = TableWith(shard);
    Load(*table, Trained(options, 5, 20));
    parts += Save(*table, 300);
  }
  Fuzz(options, Trained(options, 1, 4), parts, Load);
}

TEST(FuzzedDeltasAreRefusedOrSound) {
  const TableOptions options = GradedOptions(1, 30);
  const auto table = TableWith(options);
  Train(kAlone, *table, 3, 8);
  const std::string start = Save(*table);
  Train(kAlone, *table, 4, 10);
  int64_t step;
  for (const int64_t since : {int64_t{3}, kAnyStep})
    Fuzz(options, start, WriteDelta(*table, since, step), ApplyDelta);
}

}  // namespace
}  // namespace bhe
