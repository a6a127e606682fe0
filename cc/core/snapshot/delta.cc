#include "cc/core/snapshot/delta.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "cc/core/blocks/edit.h"
#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/snapshot/snapshot.h"

namespace bhe {
namespace {

// What a replayed fold depends on.
struct FoldSettings {
  double beta;
  double min_frequency;
  int64_t min_blocks;
};

// The first chunk. A snapshot of the changed keys follows it.
struct Head {
  int64_t since = 0;
  int64_t edits = 0;
  bool whole = false;
  FoldSettings settings = {};
  // The sum of the digests of the keys that are neither sent nor removed.
  uint64_t digest = 0;
  std::vector<std::vector<double>> folds = {};
  std::vector<int64_t> removed = {};  // Ascending.
};

std::string Encode(const Head& head, uint64_t& checksum) {
  ChunkWriter chunk(kDeltaMagic);
  chunk.Put<int64_t>(head.since);
  chunk.Put<int64_t>(head.edits);
  chunk.Put<uint8_t>(head.whole);
  chunk.Put(head.settings);
  chunk.Put<uint64_t>(head.digest);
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
  Head head{chunk.Get<int64_t>(), chunk.Get<int64_t>(),
            chunk.Get<uint8_t>() != 0, chunk.Get<FoldSettings>(),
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

// A table that never folds writes fixed values, and compares none.
FoldSettings FoldSettingsOf(const TableState& state) {
  const auto* const options = state.options.policy_as<FrequencyOptions>();
  if (options == nullptr) return {0, 1e-6, 0};
  const FrequencySettings& settings = options->settings;
  return {settings.beta, settings.min_frequency, settings.min_blocks};
}

// How many folds `changes` is ahead of `live`.
int64_t FoldsBehind(const TableState& live, const TableState& changes) {
  auto* const policy = live.policy_as<FrequencyPolicy>();
  if (policy == nullptr) return 0;
  return changes.policy_as<FrequencyPolicy>()->rule().folds() -
         policy->rule().folds();
}

// A hash of a key's row that no fold changes. Sums of these tell two tables
// apart that are at one step by different ways, as after a trainer went back to
// a checkpoint. After an upsert a delta sends all the keys of that step, so
// their digests are changed: they then match only if the delta replaces them.
class Digest {
 public:
  explicit Digest(const TableState& state) : state_(state) {
    const auto* const options = state.options.policy_as<FrequencyOptions>();
    const bool keeps_first =
        options == nullptr || options->settings.min_blocks > 0;
    first_bytes_ = keeps_first ? SizeOf(state.options.value_type) : 0;
    const auto& pages = state.journal.pages();
    upserted_ = !pages.empty() && pages.back().step == state.step &&
                pages.back().upserted;
  }
  uint64_t operator()(Row row) const {
    uint32_t first = 0;
    if (row.value_bytes() > 0) std::memcpy(&first, row.values(), first_bytes_);
    return Hash(uint64_t{first} << 32 | row.counters().last_step,
                Fmix64(row.key())) +
           (upserted_ && state_.Idle(row.counters()) == 0);
  }

 private:
  const TableState& state_;
  size_t first_bytes_;
  bool upserted_;
};

// Of all of a table's keys, at one moment.
struct TableDigest {
  explicit TableDigest(const TableState& state)
      : moment(state.step, state.edits) {
    const Digest digest(state);
    state.store.ForEach([&](Row row) { sum += digest(row); });
  }
  std::pair<int64_t, int64_t> moment;
  uint64_t sum = 0;
};

// Of the keys of `live` that the delta leaves alone.
uint64_t DigestOfRest(const TableDigest& earlier, const Head& head,
                      const TableState& live, const TableState& changes) {
  uint64_t sum = earlier.moment == std::pair(live.step, live.edits)
                     ? earlier.sum
                     : TableDigest(live).sum;
  std::vector<int64_t> touched;
  changes.store.ForEach([&](Row row) { touched.push_back(row.key()); });
  changes.store.FindEach(head.removed, [&](int64_t i, Row row) {
    if (!row) touched.push_back(head.removed[i]);
  });
  const Digest digest(live);
  live.store.FindEach(touched, [&](int64_t, Row row) {
    if (row) sum -= digest(row);
  });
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
  const Digest digest(state);
  state.store.ForEach([&](Row row) {
    if (state.Idle(row.counters()) < steps) {
      keys.push_back(row.key());
    } else {
      head.digest += digest(row);
    }
  });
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
  const FoldSettings ours = FoldSettingsOf(live), theirs = head.settings;
  if (live.policy_as<FrequencyPolicy>() != nullptr &&
      (theirs.beta != ours.beta || theirs.min_frequency != ours.min_frequency ||
       theirs.min_blocks != ours.min_blocks)) {
    RefuseSnapshot("the delta's policy has beta = ", theirs.beta,
                   ", min_frequency = ", theirs.min_frequency,
                   " and min_blocks = ", theirs.min_blocks, "; give \"", name,
                   "\" the same");
  }
}

[[noreturn]] void RefuseNoCopy(const std::string& name) {
  RefuseSnapshot("the delta is from a table of which \"", name,
                 "\" is no copy; start from a delta made with since=None");
}

void CheckIsCopy(const Head& head, const TableDigest& digest,
                 const TableState& live, const TableState& changes,
                 const std::string& name) {
  const int64_t behind = FoldsBehind(live, changes);
  if (live.initial->seed() != changes.initial->seed() || behind < 0 ||
      behind > static_cast<int64_t>(head.folds.size()) ||
      DigestOfRest(digest, head, live, changes) != head.digest) {
    RefuseNoCopy(name);
  }
  for (const std::vector<double>& thresholds : head.folds)
    RequireSound(static_cast<int64_t>(thresholds.size()) ==
                 live.options.num_blocks);
}

void Merge(const Head& head, TableState& changes, TableState& live) {
  live.policy_as<BlockPolicy>()->ForgetStandings();
  live.SetOptimizers(changes.optimizers.Replacing(live.optimizers));
  Remove(head.removed.data(), head.removed.size(), live);
  if (const int64_t behind = FoldsBehind(live, changes); behind > 0) {
    live.policy_as<FrequencyPolicy>()->ReplayFolds(
        {head.folds.end() - behind, head.folds.end()}, live);
  }
  live.store.Insert(changes.store);
  live.step = changes.step;
  live.evictions = changes.evictions;
  std::swap(live.journal, changes.journal);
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
  Head head{since, state.edits, !state.journal.Serves(since),
            FoldSettingsOf(state)};
  std::vector<int64_t> keys =
      head.whole ? state.store.SortedKeys() : ChangedKeys(state, head);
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
  std::optional<TableDigest> digest;
  if (!head.whole) {
    const Table::Pause pause(table);
    digest.emplace(pause.state());
  }
  int64_t step = 0;
  reader.FinishWith([&](TableState& live, TableState& changes) {
    live.policy->CatchUp(Executor(), INFINITY, live);
    CheckOrder(head, live, changes, table.name());
    CheckPolicy(head, live, table.name());
    if (head.whole) {
      // A table that has not been trained can become a copy of any.
      if (head.since > 0 && live.initial->seed() != changes.initial->seed())
        RefuseNoCopy(table.name());
      std::swap(live, changes);
    } else {
      CheckIsCopy(head, *digest, live, changes, table.name());
      Merge(head, changes, live);
    }
    live.edits = head.edits;
    step = live.step;
  });
  return step;
}

}  // namespace bhe
