#include <algorithm>
#include <cmath>
#include <utility>

#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/snapshot/snapshot.h"

namespace bhe {
namespace {

// A copy at the table's step may lack these, so the next delta must repeat
// them.
void PutEdits(const TableState& state, ChunkWriter& chunk) {
  const bool known = state.journal.Covers(state.step);
  const auto& pages = state.journal.pages();
  Journal::Page page{state.step};
  if (known && state.edits > 0 && !pages.empty() &&
      pages.back().step == state.step) {
    page = pages.back();
  }
  std::sort(page.removed.begin(), page.removed.end());
  chunk.Put<int64_t>(state.edits);
  chunk.Put<uint8_t>(known);
  chunk.Put<uint8_t>(page.upserted);
  chunk.Put<uint64_t>(page.removed.size());
  chunk.Put(page.removed.data(), page.removed.size());
}

void PutFeatures(const FeatureSpaces& features, ChunkWriter& chunk) {
  chunk.Put<uint64_t>(features.size());
  for (const auto& [name, space] : features) {
    for (const std::string* text : {&name, &space}) {
      chunk.Put<uint64_t>(text->size());
      chunk.Put(text->data(), text->size());
    }
  }
}

}  // namespace

SnapshotWriter::SnapshotWriter(Table& table, size_t chunk_bytes)
    : pause_(table),
      chunk_bytes_(chunk_bytes),
      keys_(pause_.state().store.SortedKeys()),
      gradients_(GradientsToSave(pause_.state())),
      part_due_(table.options().part.count > 1),
      budget_(table) {}

SnapshotWriter::SnapshotWriter(Table& table, std::vector<int64_t> keys,
                               uint64_t checksum)
    : pause_(table),
      chunk_bytes_(kChunkBytes),
      keys_(std::move(keys)),
      budget_(table),
      checksum_(checksum) {}

void SnapshotWriter::PutHeader(ChunkWriter& chunk) const {
  const TableState& state = pause_.state();
  chunk.Put<int64_t>(state.options.block_dim);
  chunk.Put<int64_t>(state.options.num_blocks);
  chunk.Put(state.options.value_type);
  FrequencyPolicy* const by_frequency = state.policy_as<FrequencyPolicy>();
  chunk.Put(by_frequency ? by_frequency->rule().settings().rule
                         : PolicyRule::kNone);
  chunk.Put<uint64_t>(state.initial->seed());
  chunk.Put(state.initial->rows().data(), state.initial->rows().size());
  chunk.Put<int64_t>(state.step);
  chunk.Put<int64_t>(state.evictions);
  chunk.Put<int64_t>(by_frequency ? by_frequency->rule().folds() : 0);
  for (int64_t k = 0; k < state.options.num_blocks; ++k)
    chunk.Put<double>(by_frequency ? by_frequency->rule().thresholds()[k]
                                   : INFINITY);
  chunk.Put<uint64_t>(keys_.size());
  chunk.Put<uint64_t>(gradients_.size());
  chunk.Put<int64_t>(state.options.num_features);
  PutOptimizers(state.optimizers, chunk);
  PutEdits(state, chunk);
  PutFeatures(state.options.features, chunk);
}

void SnapshotWriter::PutEntries(ChunkWriter& chunk) {
  constexpr size_t kBatch = 128;
  Row rows[kBatch];
  size_t done = 0;
  do {
    if (done % kBatch == 0) {
      pause_.state().store.Find(&keys_[keys_done_],
                                std::min(kBatch, keys_.size() - keys_done_),
                                rows);
    }
    const Row row = rows[done++ % kBatch];
    const RowImage image = row.Image();
    chunk.Put<int64_t>(image.key);
    chunk.Put<uint8_t>(image.size_class);
    chunk.Put<uint8_t>(image.earned_blocks);
    chunk.Put<uint8_t>(image.warm_start);
    chunk.Put(image.counters);
    chunk.Put(row.values(), row.value_bytes());
    chunk.Put(row.slots(), row.slot_floats());
  } while (++keys_done_ < keys_.size() && chunk.size() < chunk_bytes_);
}

std::string SnapshotWriter::Next() {
  if (std::exchange(part_due_, false)) {
    ChunkWriter chunk(kPartMagic);
    chunk.Put<int64_t>(pause_.state().options.part.index);
    chunk.Put<int64_t>(pause_.state().options.part.count);
    return chunk.Finish(checksum_);
  }
  if (budget_.head_due()) return budget_.PutHead(pause_.state(), checksum_);
  ChunkWriter chunk;
  if (!std::exchange(started_, true)) {
    PutHeader(chunk);
  } else if (budget_.arrays_due()) {
    budget_.PutArrays(chunk_bytes_, chunk);
  } else if (keys_done_ < keys_.size()) {
    PutEntries(chunk);
  } else if (gradients_done_ < gradients_.size()) {
    PutGradient(gradients_[gradients_done_++], chunk);
  } else {
    return "";
  }
  return chunk.Finish(checksum_);
}

}  // namespace bhe
