// What a snapshot has of the table's optimizers: their states at the end of the
// header, and their accumulated gradients last. docs/internals/formats.md
// describes both.
#ifndef BHE_CORE_SNAPSHOT_OPTIMIZER_SECTION_H_
#define BHE_CORE_SNAPSHOT_OPTIMIZER_SECTION_H_

#include <cstdint>
#include <vector>

#include "cc/core/snapshot/chunk.h"
#include "cc/core/table/state.h"

namespace bhe {

void PutOptimizers(const Optimizers& optimizers, ChunkWriter& chunk);
Optimizers GetOptimizers(ChunkReader& chunk);

// Version 1 has one rule, which has taken all of the table's steps.
RuleSlots GetRuleSlots(ChunkReader& chunk);
Optimizers OptimizersOfVersion1(const RuleSlots& slots, int64_t step);

struct SavedGradient {
  static constexpr uint8_t kOfVersion1 = 255;

  uint8_t optimizer;  // The index of its state, or kOfVersion1.
  uint64_t id;        // Only those of version 1 have one.
  ScaledGradient term;
};

std::vector<SavedGradient> GradientsToSave(const TableState& state);
void PutGradient(const SavedGradient& saved, ChunkWriter& chunk);
SavedGradient GetGradient(const TableOptions& options, ChunkReader& chunk);
void Restore(SavedGradient saved, TableState& state);

}  // namespace bhe

#endif  // BHE_CORE_SNAPSHOT_OPTIMIZER_SECTION_H_
