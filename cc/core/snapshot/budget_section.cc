#include "cc/core/snapshot/budget_section.h"

#include <algorithm>
#include <cmath>

#include "cc/core/budget/frozen_size.h"

namespace bhe {

BudgetSection::BudgetSection(const Table& table)
    : table_(table),
      options_(table.options().policy_as<BudgetOptions>()),
      head_due_(exists()) {}

void BudgetSection::ListArrays(const TableState& state) {
  const auto add = [&](auto* data, int64_t count) {
    if (count > 0)
      arrays_.push_back({reinterpret_cast<char*>(data), count * sizeof(*data)});
  };
  const BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
  for (const SharedMatrix* matrix :
       {&budget.shared.wide, &budget.shared.narrow}) {
    add(matrix->values.data(), matrix->rows * matrix->width);
    add(matrix->slots.data(), matrix->rows * matrix->slot_floats);
  }
  add(budget.sketch.data(), budget.sketch.size());
}

BudgetSection::Bytes BudgetSection::NextBytes(size_t most) {
  Bytes& rest = arrays_.front();
  const Bytes next{rest.data, std::min(rest.size, most)};
  rest = {rest.data + next.size, rest.size - next.size};
  if (rest.size == 0) arrays_.pop_front();
  return next;
}

std::string BudgetSection::PutHead(const TableState& state,
                                   uint64_t& checksum) {
  const BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
  ChunkWriter chunk(kBudgetMagic);
  chunk.Put(Head{budget.memory, budget.shared.wide.codebook_rows,
                 budget.shared.narrow.codebook_rows, budget.sketch.size(),
                 budget.gauges});
  chunk.Put<int64_t>(budget.shared.narrow_map.places());
  chunk.Put<int64_t>(budget.narrow_rows_due);
  chunk.Put(budget.census.gauges);
  chunk.Put<uint64_t>(budget.census.sample.cells().size());
  for (const KeySample* each : {&budget.census.sample, &budget.census.next})
    chunk.Put(each->cells().data(), each->cells().size());
  chunk.Put<int64_t>(budget.squeezed);
  chunk.Put<int64_t>(budget.halved);
  head_due_ = false;
  ListArrays(state);
  return chunk.Finish(checksum);
}

void BudgetSection::PutArrays(size_t most_bytes, ChunkWriter& chunk) {
  const auto [data, size] = NextBytes(most_bytes);
  chunk.Put(data, size);
}

void BudgetSection::GetHead(ChunkReader& stream, uint64_t& checksum) {
  ChunkReader chunk = stream.GetChunk(kBudgetMagic, checksum);
  head_ = chunk.Get<Head>();
  head_due_ = false;
  RequireSound(head_.memory >= MinMemory(1) && head_.memory <= kMaxMemory);
  Census& census = census_.emplace(head_.memory);
  if (chunk.version() == 1) {
    // It had narrow rows for the whole budget or none, and two other gauges.
    narrow_places_ = head_.narrow_codebook_rows;
    head_.gauges.since_review = 0;
    head_.gauges.wants_narrow = narrow_places_ > 0;
  } else {
    narrow_places_ = chunk.Get<int64_t>();
    narrow_rows_due_ = GetCount(chunk);
    RequireSound(narrow_rows_due_ % 2 == 0);
    census.gauges = chunk.Get<CensusGauges>();
    const auto size = chunk.Get<uint64_t>();
    RequireSound(KeySample::Possible(size));
    for (KeySample* each : {&census.sample, &census.next}) {
      std::vector<KeySample::Member> cells;
      chunk.GetVector(cells, size);
      for (const auto& cell : cells) RequireSound(IsFrequency(cell.count));
      *each = KeySample(std::move(cells));
    }
  }
  in_frozen_order_ = chunk.version() < 3;
  if (!in_frozen_order_) {
    squeezed_ = GetCount(chunk);
    halved_ = GetCount(chunk);
  }
  RequireSound(std::max(squeezed_, halved_) < kPositions && chunk.empty());
}

void BudgetSection::CheckWidth(int64_t width) const {
  if (!exists() || width == table_.options().width()) return;
  RefuseSnapshot("it has output_dim = ", width, ", but \"", table_.name(),
                 "\" has ", table_.options().width(),
                 "; make the layer like the saved one");
}

void BudgetSection::Prepare(TableState& state) {
  if (!exists()) return;
  const auto& [memory, wide_rows, narrow_rows, sketch_size, gauges] = head_;
  RequireSound(wide_rows >= 1 && wide_rows <= 256 &&
               (wide_rows & (wide_rows - 1)) == 0 && narrow_rows >= 0 &&
               narrow_rows <= memory && narrow_rows % 2 == 0 &&
               NarrowMap::Possible(narrow_rows, narrow_places_) &&
               narrow_places_ % 2 == 0 &&
               memory >= MinMemory(state.options.width()) && sketch_size >= 0 &&
               sketch_size <= memory && (sketch_size > 0 || gauges.price == 0));
  const auto& [total, bar, recent, firsts, missed] = census_->gauges;
  for (const double gauge :
       {gauges.price, gauges.since_halving, gauges.since_review,
        gauges.wants_narrow, total, bar, recent, firsts, missed}) {
    RequireSound(gauge >= 0 && std::isfinite(gauge));
  }
  BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
  const SlotCount slots = state.store.slot_layout().all();
  budget.memory = memory;
  budget.narrow_rows_due = narrow_rows_due_;
  budget.squeezed = squeezed_;
  budget.halved = halved_;
  budget.census = *census_;
  budget.shared.wide =
      SharedMatrix(kWideCodebooks, wide_rows, state.options.width(), slots);
  if (narrow_rows > 0) {
    budget.shared.narrow =
        SharedMatrix(kNarrowCodebooks, narrow_rows, 1, slots);
    budget.shared.narrow_map = NarrowMap(narrow_rows, narrow_places_);
  }
  budget.sketch.Allocate(sketch_size);
  budget.gauges = gauges;
  ListArrays(state);
}

void BudgetSection::GetArrays(ChunkReader& chunk) {
  const auto [data, size] = NextBytes(chunk.rest().size());
  chunk.Get(data, size);
}

void BudgetSection::CheckComplete(const TableState& state) const {
  if (!exists()) return;
  const SharedRows& shared = state.policy_as<BudgetPolicy>()->shared;
  RequireSound(SharedBytes(shared, kFewestBits) <= head_.memory &&
               state.store.KeysBySizeClass()[0] == 0);
}

void BudgetSection::Finish(TableState& state) const {
  if (!exists()) return;
  const int64_t memory = table_.Read([](const TableState& live) {
    return live.policy_as<BudgetPolicy>()->memory;
  });
  BudgetPolicy& budget = *state.policy_as<BudgetPolicy>();
  if (SharedMatrix& read = budget.shared.narrow;
      in_frozen_order_ && read.rows > 0) {
    SharedMatrix ordered(kNarrowCodebooks, read.codebook_rows, 1,
                         state.store.slot_layout().all());
    int64_t from = 0;
    budget.shared.ForEachNarrowRow([&](int64_t to) {
      *ordered.row(to) = *read.row(from);
      std::copy_n(read.slots_of(from++), read.slot_floats,
                  ordered.slots_of(to));
    });
    read = std::move(ordered);
  }
  // It may have been saved after a step that ran out of memory.
  budget.Fit(Executor(), state);
  if (const auto overreach =
          budget.Resize(Executor(), memory, /*retrain=*/false, state)) {
    RefuseSnapshot("it was saved with memory = ", head_.memory, ", and in the ",
                   memory, " bytes of \"", table_.name(), "\" ",
                   overreach->loss.Describe(),
                   ". Give the layer memory = ", overreach->enough,
                   " or more. Or load it with memory = ", head_.memory,
                   ", and then call resize(", memory,
                   ", retrain=True) and train on, or bhe.compress(model, ",
                   memory, ", data)");
  }
}

}  // namespace bhe
