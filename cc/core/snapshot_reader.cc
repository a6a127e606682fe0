#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cc/core/frozen_size.h"
#include "cc/core/snapshot.h"

namespace bhe {
namespace {

std::string Describe(int64_t num_blocks, int64_t block_dim, ValueType type,
                     PolicyRule rule) {
  return std::to_string(num_blocks) + " blocks of " +
         std::to_string(block_dim) + " " + NameOf(type) +
         " values and the policy rule \"" + NameOf(rule) + "\"";
}

int64_t GetCount(ChunkReader& chunk) {
  const auto count = chunk.Get<int64_t>();
  RequireSound(IsCount(count));
  return count;
}

bool IsFrequency(float value) { return value >= 0 && std::isfinite(value); }

}  // namespace

void SnapshotReader::Feed(std::string_view chunks) {
  RequireSound(!std::exchange(failed_, true));
  for (ChunkReader stream(chunks); !stream.empty();) {
    if (table_.options().has_budget() && !budget_) {
      ChunkReader chunk = stream.GetChunk(kBudgetMagic, checksum_);
      GetBudget(chunk);
      continue;
    }
    const bool between =
        state_ ? !header_due_ && keys_left_ == 0 && parked_left_ == 0
               : part_.count == 1;
    const bool starts_part =
        between && !budget_ && stream.PeekMagic() == kPartMagic;
    if (starts_part && state_) checksum_ = 0;
    ChunkReader chunk =
        stream.GetChunk(starts_part ? kPartMagic : kSnapshotMagic, checksum_);
    if (starts_part) {
      GetPart(chunk);
    } else if (std::exchange(header_due_, false)) {
      GetHeader(chunk);
    } else if (!arrays_.empty()) {
      const auto [data, size] = arrays_.Take(chunk.rest().size());
      chunk.Get(data, size);
    } else if (keys_left_ > 0) {
      for (; keys_left_ > 0 && !chunk.empty(); --keys_left_) GetEntry(chunk);
    } else {
      RequireSound(parked_left_-- > 0);
      GetParked(chunk);
    }
    RequireSound(chunk.empty());
  }
  failed_ = false;
}

int64_t SnapshotReader::Period() const {
  return std::gcd(part_.count, table_.options().part.count);
}

void SnapshotReader::CheckComplete() const {
  if (failed_ || header_due_ || !arrays_.empty() || keys_left_ > 0 ||
      parked_left_ > 0 || parts_merged_ < part_.count / Period()) {
    RefuseSnapshot("it is cut short");
  }
  RequireSound(!budget_ ||
               SharedBytes(*state_->budget, kFewestBits) <= budget_->memory);
}

void SnapshotReader::Finish(
    const std::function<void(TableState&, TableState&)>& install) {
  CheckComplete();
  failed_ = true;
  if (budget_) FitBudget(Executor(), *state_);
  state_->scans = 0;
  state_->journal.Forget(state_->step);
  table_.Write([&](TableState& state) {
    install(state, *state_);
    table_.WithParking([&](Parking& parking) { parking.Merge(parking_); });
  });
  state_.reset();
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

void SnapshotReader::GetBudget(ChunkReader& chunk) {
  budget_ = chunk.Get<BudgetHeader>();
  RequireSound(chunk.empty());
  if (budget_->memory != table_.options().memory) {
    RefuseSnapshot("it has memory = ", budget_->memory, ", but \"",
                   table_.name(), "\" has ", table_.options().memory,
                   "; make the layer like the saved one");
  }
}

void SnapshotReader::GetHeader(ChunkReader& chunk) {
  const TableOptions& options = table_.options();
  const auto block_dim = chunk.Get<int64_t>();
  const auto num_blocks = chunk.Get<int64_t>();
  const auto type = chunk.Get<ValueType>();
  const auto rule = chunk.Get<PolicyRule>();
  RequireSound(type <= ValueType::kNone && rule <= PolicyRule::kDeepRec);
  if (budget_ && block_dim != options.block_dim) {
    RefuseSnapshot("it has output_dim = ", block_dim, ", but \"", table_.name(),
                   "\" has ", options.block_dim,
                   "; make the layer like the saved one");
  }
  const std::string theirs = Describe(num_blocks, block_dim, type, rule);
  const std::string ours = Describe(options.num_blocks, options.block_dim,
                                    options.value_type, options.policy.rule);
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

  layout_ = {chunk.Get<RuleKind>(), chunk.Get<uint8_t>(), chunk.Get<float>()};
  RequireSound(seed == state.seed && layout_.kind <= RuleKind::kFtrl &&
               layout_.count() <= kMaxSlots);
  const int64_t step = GetCount(chunk);
  const int64_t evictions = GetCount(chunk);
  const int64_t folds = GetCount(chunk);
  std::vector<double> thresholds;
  chunk.GetVector(thresholds, num_blocks);
  parking_.next_ticket = chunk.Get<uint64_t>();
  keys_left_ = chunk.Get<uint64_t>();
  parked_left_ = chunk.Get<uint64_t>();
  if ((part_.index - options.part.index) % Period() != 0) return;

  // Parts that were saved during training can be some steps apart. The latest
  // gives the step and the rule, and the thresholds are the mean.
  const double merged = parts_merged_++;
  if (step >= state.step) state.SetRule(layout_);
  state.step = std::max(state.step, step);
  if (options.part.Owns(part_.index)) state.evictions += evictions;
  RequireSound(IsCount(state.evictions));
  for (int64_t k = 0; merged > 0 && k < num_blocks; ++k) {
    thresholds[k] =
        (state.policy.thresholds()[k] * merged + thresholds[k]) / (merged + 1);
  }
  state.policy.Restore(std::max(state.policy.folds(), folds),
                       std::move(thresholds));
  if (budget_) {
    budget_->Shape(state);
    arrays_ = BudgetArrays(state);
  }
}

void SnapshotReader::GetEntry(ChunkReader& chunk) {
  Cell cell{chunk.Get<int64_t>(),      0,
            chunk.Get<uint8_t>(),      chunk.Get<uint8_t>(),
            chunk.Get<uint8_t>() != 0, true};
  const auto counters = chunk.Get<Counters>();
  RequireSound(last_key_ < cell.key && part_.Owns(cell.key) &&
               cell.stored <= state_->options.max_stored() &&
               cell.granted <= state_->options.num_blocks &&
               (cell.stored > 0 || !budget_) &&
               IsFrequency(counters.freq_acc) && IsFrequency(counters.speed));
  last_key_ = cell.key;

  const TableOptions& options = state_->options;
  const int64_t columns = options.columns(cell.stored);
  const std::string_view values =
      chunk.GetBytes(columns * SizeOf(options.value_type));
  const std::string_view slots =
      chunk.GetBytes(columns * layout_.count() * sizeof(float));
  if (!options.part.Owns(cell.key)) return;

  // Memory follows the entries that really come, not the header's count.
  Shard& shard = state_->ShardOf(cell.key);
  shard.index.Reserve(1);
  cell.row = shard.pools[cell.stored].Allocate();
  shard.index.Insert(cell);
  shard.counters(cell) = counters;
  std::copy(values.begin(), values.end(), shard.values(cell));
  if (layout_.SameRule(state_->slot_layout)) {
    std::copy(slots.begin(), slots.end(),
              reinterpret_cast<char*>(shard.slots(cell)));
  } else {
    state_->slot_layout.Fill(0, columns, shard.slots(cell));
  }
}

void SnapshotReader::GetParked(ChunkReader& chunk) {
  const auto gradient = std::make_shared<SparseGradient>();
  const Parked bay{gradient, chunk.Get<uint64_t>(), chunk.Get<uint8_t>(),
                   chunk.Get<uint8_t>() != 0};
  gradient->norm = chunk.Get<double>();
  const auto size = chunk.Get<uint64_t>();
  chunk.GetVector(gradient->keys, size);
  chunk.GetVector(gradient->counts, size);
  chunk.GetVector(gradient->blocks, size);

  uint64_t blocks = 0;
  for (uint64_t i = 0; i < size; ++i) {
    RequireSound(gradient->blocks[i] <= state_->options.num_blocks &&
                 IsFrequency(gradient->counts[i]));
    blocks += gradient->blocks[i];
  }
  std::vector<int64_t> keys = gradient->keys;
  std::sort(keys.begin(), keys.end());
  RequireSound(std::adjacent_find(keys.begin(), keys.end()) == keys.end());
  chunk.Expect(blocks, state_->options.block_dim * sizeof(float));
  gradient->AllocateValues(state_->options.block_dim);
  chunk.Get(gradient->values.get(), gradient->offsets.back());
  parking_.bays[bay.ticket % kBays] = bay;
}

}  // namespace bhe
