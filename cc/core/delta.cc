#include "cc/core/delta.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "cc/core/snapshot.h"
#include "cc/core/table_edit.h"

namespace bhe {
namespace {

// The first chunk. A snapshot of the changed keys follows it.
struct Head {
  int64_t since = 0;
  int64_t edits = 0;
  bool whole = false;
  // What a replayed fold depends on.
  double beta = 0;
  double min_frequency = 0;
  int64_t min_blocks = 0;
  // The sum of the marks of the keys that are neither sent nor removed.
  uint64_t marks = 0;
  std::vector<std::vector<double>> folds = {};
  std::vector<int64_t> removed = {};  // Ascending.
};

std::string Encode(const Head& head, uint64_t& checksum) {
  ChunkWriter chunk(kDeltaMagic);
  chunk.Put<int64_t>(head.since);
  chunk.Put<int64_t>(head.edits);
  chunk.Put<uint8_t>(head.whole);
  chunk.Put<double>(head.beta);
  chunk.Put<double>(head.min_frequency);
  chunk.Put<int64_t>(head.min_blocks);
  chunk.Put<uint64_t>(head.marks);
  chunk.Put<uint64_t>(head.folds.size());
  for (const std::vector<double>& thresholds : head.folds) {
    chunk.Put<uint64_t>(thresholds.size());
    chunk.Put(thresholds.data(), thresholds.size());
  }
  chunk.Put<uint64_t>(head.removed.size());
  chunk.Put(head.removed.data(), head.removed.size());
  return chunk.Finish(checksum);
}

Head Decode(ChunkReader chunk) {
  Head head{chunk.Get<int64_t>(),      chunk.Get<int64_t>(),
            chunk.Get<uint8_t>() != 0, chunk.Get<double>(),
            chunk.Get<double>(),       chunk.Get<int64_t>(),
            chunk.Get<uint64_t>()};
  const auto folds = chunk.Get<uint64_t>();
  RequireSound(folds <= Journal::kMaxFolds && head.since >= kAnyStep &&
               (head.whole || head.since != kAnyStep) && IsCount(head.edits));
  head.folds.resize(folds);
  for (std::vector<double>& thresholds : head.folds)
    chunk.GetVector(thresholds, chunk.Get<uint64_t>());
  chunk.GetVector(head.removed, chunk.Get<uint64_t>());
  RequireSound(chunk.empty());
  return head;
}

// Sums of these tell two tables apart that are at one step by different ways,
// as after a trainer went back to a checkpoint. No fold changes a mark.
uint64_t Mark(const TableState& state, const Shard& shard, const Cell& cell) {
  const PolicyOptions& policy = state.options.policy;
  uint32_t first = 0;
  if (shard.pool(cell).value_bytes() > 0 &&
      (policy.rule == PolicyRule::kNone || policy.min_blocks > 0))
    std::memcpy(&first, shard.values(cell), SizeOf(state.options.value_type));
  return Hash(uint64_t{first} << 32 | shard.counters(cell).last_step,
              Fmix64(cell.key));
}

// Of all of a table's keys, at one moment.
struct Marks {
  explicit Marks(const TableState& state) : moment(state.step, state.edits) {
    for (const Shard& shard : state.shards)
      shard.index.ForEach(
          [&](const Cell& cell) { sum += Mark(state, shard, cell); });
  }
  std::pair<int64_t, int64_t> moment;
  uint64_t sum = 0;
};

// Of the keys of `live` that the delta leaves alone.
uint64_t MarksLeft(const Marks& earlier, const Head& head,
                   const TableState& live, const TableState& changes) {
  uint64_t sum = earlier.moment == std::pair(live.step, live.edits)
                     ? earlier.sum
                     : Marks(live).sum;
  const auto take_off = [&](int64_t key) {
    const Shard& shard = live.ShardOf(key);
    if (const Cell* cell = shard.index.Find(key))
      sum -= Mark(live, shard, *cell);
  };
  for (const Shard& shard : changes.shards)
    shard.index.ForEach([&](const Cell& cell) { take_off(cell.key); });
  for (const int64_t key : head.removed) {
    if (changes.ShardOf(key).index.Find(key) == nullptr) take_off(key);
  }
  return sum;
}

// Fills in what the journal knows, and returns the keys to send, ascending.
std::vector<int64_t> ChangedKeys(const TableState& state, Head& head) {
  // The copy may have been made before or after the edits of its own step.
  bool upserted_then = false;
  for (const Journal::Page& page : state.journal.pages()) {
    if (page.step < head.since) continue;
    upserted_then |= page.step == head.since && page.upserted;
    head.removed.insert(head.removed.end(), page.removed.begin(),
                        page.removed.end());
    if (page.step > head.since && !page.thresholds.empty())
      head.folds.push_back(page.thresholds);
  }
  std::sort(head.removed.begin(), head.removed.end());
  head.removed.erase(std::unique(head.removed.begin(), head.removed.end()),
                     head.removed.end());

  const int64_t steps = state.step - head.since + upserted_then;
  std::vector<int64_t> keys;
  for (const Shard& shard : state.shards) {
    shard.index.ForEach([&](const Cell& cell) {
      if (state.Idle(shard.counters(cell)) < steps) {
        keys.push_back(cell.key);
      } else {
        head.marks += Mark(state, shard, cell);
      }
    });
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

void CheckOrder(const Head& head, const TableState& live,
                const TableState& changes, const std::string& name) {
  if (head.since == kAnyStep) return;
  RequireSound(head.since <= changes.step);
  if (head.since != live.step) {
    RefuseSnapshot("the delta is out of order, as it leads from step ",
                   head.since, " to ", changes.step, ", but \"", name,
                   "\" is at step ", live.step,
                   "; apply one made with since=", live.step);
  }
  if (changes.step == live.step && head.edits < live.edits) {
    RefuseSnapshot("the delta is out of order, as \"", name,
                   "\" has later edits of step ", live.step, "; skip it");
  }
}

void CheckPolicy(const Head& head, const TableState& live,
                 const std::string& name) {
  const PolicyOptions& policy = live.options.policy;
  if (head.beta != policy.beta || head.min_frequency != policy.min_frequency ||
      head.min_blocks != policy.min_blocks) {
    RefuseSnapshot("the delta's policy has beta = ", head.beta,
                   ", min_frequency = ", head.min_frequency,
                   " and min_blocks = ", head.min_blocks, "; give \"", name,
                   "\" the same");
  }
}

[[noreturn]] void RefuseStranger(const std::string& name) {
  RefuseSnapshot("the delta is from a table of which \"", name,
                 "\" is no copy; start from a delta made with since=None");
}

void CheckKinship(const Head& head, const Marks& marks, const TableState& live,
                  const TableState& changes, const std::string& name) {
  const int64_t behind = changes.policy.folds() - live.policy.folds();
  if (live.seed != changes.seed || behind < 0 ||
      behind > static_cast<int64_t>(head.folds.size()) ||
      MarksLeft(marks, head, live, changes) != head.marks) {
    RefuseStranger(name);
  }
  for (const std::vector<double>& thresholds : head.folds)
    RequireSound(thresholds.size() == live.policy.thresholds().size());
}

// Gives `live` the entry that `cell` has in `from`.
void CopyEntry(const Shard& from, const Cell& cell, TableState& live) {
  Shard& to = live.ShardOf(cell.key);
  Cell* own = to.index.Find(cell.key);
  if (own == nullptr) own = live.Insert(cell.key, cell.stored);
  live.SetStored(*own, cell.stored);
  own->granted = cell.granted;
  own->warm = cell.warm;
  to.counters(*own) = from.counters(cell);
  const RowPool& pool = from.pool(cell);
  std::copy_n(from.values(cell), pool.value_bytes(), to.values(*own));
  std::copy_n(from.slots(cell), pool.slot_floats(), to.slots(*own));
}

void Merge(const Head& head, const TableState& changes, TableState& live) {
  live.SetRule(changes.slot_layout);
  Remove(head.removed.data(), head.removed.size(), live);
  const int64_t behind = changes.policy.folds() - live.policy.folds();
  if (behind > 0)
    ReplayFolds({head.folds.end() - behind, head.folds.end()}, live);
  for (size_t s = 0; s < live.shards.size(); ++s) {
    const Shard& from = changes.shards[s];
    live.shards[s].index.Reserve(from.index.size());
    from.index.ForEach([&](const Cell& cell) { CopyEntry(from, cell, live); });
  }
  live.step = changes.step;
  live.evictions = changes.evictions;
  live.journal.Forget(live.step);
}

}  // namespace

std::string WriteDelta(Table& table, int64_t since, int64_t& step) {
  const Table::Pause pause(table);
  const TableState& state = pause.state();
  step = state.step;
  if (since < kAnyStep || since > step) {
    Refuse("since = ", since, ", but \"", table.name(), "\" is at step ", step,
           "; use the copy's step, from 0 to that, or None");
  }
  const PolicyOptions& policy = state.options.policy;
  Head head{since,       state.edits,          !state.journal.Covers(since),
            policy.beta, policy.min_frequency, policy.min_blocks};
  std::vector<int64_t> keys =
      head.whole ? state.SortedKeys(0) : ChangedKeys(state, head);
  uint64_t checksum = 0;
  std::string delta = Encode(head, checksum);
  SnapshotWriter writer(table, std::move(keys), checksum);
  for (std::string chunk; !(chunk = writer.Next()).empty();) delta += chunk;
  return delta;
}

int64_t ApplyDelta(Table& table, std::string_view delta) {
  ChunkReader stream(delta);
  uint64_t checksum = 0;
  const Head head = Decode(stream.GetChunk(kDeltaMagic, checksum));
  SnapshotReader reader(table, checksum);
  reader.Feed(stream.rest());
  // The scan is made while lookups can still go on.
  std::optional<Marks> marks;
  if (!head.whole) {
    const Table::Pause pause(table);
    marks.emplace(pause.state());
  }
  int64_t step = 0;
  reader.Finish([&](TableState& live, TableState& changes) {
    CheckOrder(head, live, changes, table.name());
    CheckPolicy(head, live, table.name());
    if (head.whole) {
      // A table that has not been trained can become a copy of any.
      if (head.since > 0 && live.seed != changes.seed)
        RefuseStranger(table.name());
      std::swap(live, changes);
    } else {
      CheckKinship(head, *marks, live, changes, table.name());
      Merge(head, changes, live);
    }
    live.edits = head.edits;
    step = live.step;
  });
  return step;
}

}  // namespace bhe
