#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/snapshot/snapshot.h"

namespace bhe {
namespace {

std::string Describe(int64_t num_blocks, int64_t block_dim, ValueType type,
                     PolicyRule rule) {
  return std::to_string(num_blocks) + " blocks of " +
         std::to_string(block_dim) + " " + NameOf(type) +
         " values and the policy rule \"" + NameOf(rule) + "\"";
}

void CheckFeatures(int64_t saved, const Table& table) {
  const int64_t own = table.options().num_features;
  if (saved == own || saved == 0 || own == 0) return;
  const auto text = [](int64_t count) {
    return count == 1 ? "None or 1" : std::to_string(count);
  };
  RefuseSnapshot(
      "it was trained with num_features = ", text(saved), ", but \"",
      table.name(), "\" has ", text(own),
      ", and would read other rows; make the layer like the saved one");
}

void CheckNamedFeatures(ChunkReader& chunk, const Table& table) {
  FeatureSpaces saved;
  const auto get_text = [&] {
    return std::string(chunk.GetBytes(chunk.Get<uint64_t>()));
  };
  for (auto left = chunk.version() >= 4 ? chunk.Get<uint64_t>() : 0; left > 0;
       --left) {
    const std::string name = get_text();
    saved[name] = get_text();
  }
  const std::string conflict = FeatureConflict(saved, table.options().features);
  if (!conflict.empty())
    RefuseSnapshot("\"", table.name(), "\" would read other rows, as ",
                   conflict);
}

}  // namespace

void SnapshotReader::Feed(std::string_view chunks) {
  RequireSound(!std::exchange(failed_, true));
  for (ChunkReader stream(chunks); !stream.empty();) {
    if (budget_.head_due()) {
      budget_.GetHead(stream, checksum_);
      continue;
    }
    const bool between =
        state_ ? !header_due_ && keys_left_ == 0 && gradients_left_ == 0
               : part_.count == 1;
    const bool starts_part =
        between && !budget_.exists() && stream.PeekMagic() == kPartMagic;
    if (starts_part && state_) checksum_ = 0;
    ChunkReader chunk =
        stream.GetChunk(starts_part ? kPartMagic : kSnapshotMagic, checksum_);
    if (starts_part) {
      GetPart(chunk);
    } else if (std::exchange(header_due_, false)) {
      GetHeader(chunk);
    } else if (budget_.arrays_due()) {
      budget_.GetArrays(chunk);
    } else if (keys_left_ > 0) {
      GetEntries(chunk);
    } else {
      RequireSound(gradients_left_-- > 0);
      SavedGradient gradient = GetGradient(state_->options, chunk);
      // Shards on servers never accumulate.
      if (part_.count == 1 && state_->options.part.count == 1)
        Restore(std::move(gradient), *state_);
    }
    RequireSound(chunk.empty());
  }
  failed_ = false;
}

int64_t SnapshotReader::Period() const {
  return std::gcd(part_.count, table_.options().part.count);
}

void SnapshotReader::CheckComplete() const {
  if (failed_ || header_due_ || budget_.arrays_due() || keys_left_ > 0 ||
      gradients_left_ > 0 || parts_merged_ < part_.count / Period()) {
    RefuseSnapshot("it is cut short");
  }
  budget_.CheckComplete(*state_);
}

void SnapshotReader::FinishWith(
    const std::function<void(TableState&, TableState&)>& install) {
  CheckComplete();
  failed_ = true;
  budget_.Finish(*state_);
  state_->scans = 0;
  table_.Write([&](TableState& state) { install(state, *state_); });
  state_.reset();
}

void SnapshotReader::Finish(bool weights_only) {
  CheckComplete();
  table_.Read([&](const TableState& live) {
    state_->KeepOptimizersOf(live, weights_only);
  });
  FinishWith([](TableState& live, TableState& read) {
    if (live.step > 0) read.journal.Doubt(read.step);
    std::swap(live, read);
  });
}

void SnapshotReader::GetPart(ChunkReader& chunk) {
  const Part part{chunk.Get<int64_t>(), chunk.Get<int64_t>()};
  RequireSound(
      part.possible() && part.count > 1 &&
      (!state_ || (part.count == part_.count && part.index > part_.index)));
  part_ = part;
  header_due_ = true;
  last_key_.reset();
}

void SnapshotReader::GetHeader(ChunkReader& chunk) {
  const TableOptions& options = table_.options();
  const auto block_dim = chunk.Get<int64_t>();
  const auto num_blocks = chunk.Get<int64_t>();
  const auto type = chunk.Get<ValueType>();
  const auto rule = chunk.Get<PolicyRule>();
  RequireSound(type <= ValueType::kNone && rule <= PolicyRule::kDeepRec);
  budget_.CheckWidth(block_dim);
  const auto* const by_frequency = options.policy_as<FrequencyOptions>();
  const std::string theirs = Describe(num_blocks, block_dim, type, rule);
  const std::string ours =
      Describe(options.num_blocks, options.block_dim, options.value_type,
               by_frequency ? by_frequency->settings.rule : PolicyRule::kNone);
  if (theirs != ours) {
    RefuseSnapshot("it has ", theirs, ", but \"", table_.name(), "\" has ",
                   ours,
                   "; load it into a variable like the saved one, then use "
                   "export() and upsert()");
  }

  const auto seed = chunk.Get<uint64_t>();
  std::vector<float> initial(kInitialRows * options.width());
  chunk.Get(initial.data(), initial.size());
  TableState& state =
      state_ ? *state_ : state_.emplace(options, seed, initial.data());

  RequireSound(seed == state.initial->seed());
  const bool is_version_1 = chunk.version() == 1;
  const RuleSlots only_rule = is_version_1 ? GetRuleSlots(chunk) : RuleSlots();
  const int64_t step = GetCount(chunk);
  const int64_t evictions = GetCount(chunk);
  const int64_t folds = GetCount(chunk);
  std::vector<double> thresholds;
  chunk.GetVector(thresholds, num_blocks);
  if (is_version_1) chunk.Get<uint64_t>();  // The next gradient's ID.
  keys_left_ = chunk.Get<uint64_t>();
  gradients_left_ = chunk.Get<uint64_t>();
  if (!is_version_1) CheckFeatures(GetCount(chunk), table_);
  const Optimizers optimizers = is_version_1
                                    ? OptimizersOfVersion1(only_rule, step)
                                    : GetOptimizers(chunk);
  Journal::Page edited{step};
  int64_t edits = 0;
  bool edits_known = false;
  if (chunk.version() >= 3) {
    edits = GetCount(chunk);
    edits_known = chunk.Get<uint8_t>() != 0;
    edited.upserted = chunk.Get<uint8_t>() != 0;
    chunk.GetVector(edited.removed, chunk.Get<uint64_t>());
  }
  CheckNamedFeatures(chunk, table_);
  slots_ = optimizers.Layout().all();
  keeps_slots_ = false;
  if ((part_.index - options.part.index) % Period() != 0) return;

  // Parts that were saved during training can be some steps apart. The latest
  // gives the step and the optimizers, and the thresholds are the mean.
  const double merged = parts_merged_++;
  // Parts leave nothing untold only if they are at one step, with no edits.
  if (part_.count > 1) {
    edits_known &=
        std::exchange(edits, 0) == 0 &&
        (merged == 0 || (step == state.step && state.journal.Covers(step)));
  }
  if (step >= state.step)
    state.SetOptimizers(optimizers.Replacing(state.optimizers));
  keeps_slots_ = optimizers.SameSlots(state.optimizers);
  state.step = std::max(state.step, step);
  state.edits = edits;
  if (edits_known) {
    state.journal.StartFrom(std::move(edited));
  } else {
    state.journal.Forget(state.step);
  }
  if (options.part.Owns(part_.index)) state.evictions += evictions;
  RequireSound(IsCount(state.evictions));
  budget_.Prepare(state);
  if (by_frequency == nullptr) return;
  FrequencyRule& live = state.policy_as<FrequencyPolicy>()->rule();
  for (int64_t k = 0; merged > 0 && k < num_blocks; ++k)
    thresholds[k] =
        (live.thresholds()[k] * merged + thresholds[k]) / (merged + 1);
  live.Restore(std::max(live.folds(), folds), std::move(thresholds));
}

// Memory follows the entries that really come, not the header's count.
void SnapshotReader::GetEntries(ChunkReader& chunk) {
  constexpr int kBatch = 128;
  while (keys_left_ > 0 && !chunk.empty()) {
    RowImage images[kBatch];
    int count = 0;
    for (; count < kBatch && keys_left_ > 0 && !chunk.empty(); --keys_left_) {
      images[count] = GetEntry(chunk);
      count += state_->options.part.Owns(images[count].key);
    }
    state_->store.Insert(images, count);
  }
}

RowImage SnapshotReader::GetEntry(ChunkReader& chunk) {
  const RowStore& store = state_->store;
  RowImage image{chunk.Get<int64_t>(),
                 chunk.Get<uint8_t>(),
                 chunk.Get<uint8_t>(),
                 chunk.Get<uint8_t>() != 0,
                 chunk.Get<Counters>(),
                 nullptr,
                 nullptr};
  RequireSound(last_key_ < image.key && part_.Owns(image.key) &&
               image.size_class < store.num_size_classes() &&
               image.earned_blocks <= state_->options.num_blocks &&
               IsFrequency(image.counters.freq_acc) &&
               IsFrequency(image.counters.speed));
  last_key_ = image.key;

  const int64_t columns = store.columns(image.size_class);
  image.values = chunk.GetBytes(columns * SizeOf(store.value_type())).data();
  const std::string_view slots =
      chunk.GetBytes(slots_.Floats(columns) * sizeof(float));
  if (keeps_slots_) image.slots = slots.data();
  return image;
}

}  // namespace bhe
