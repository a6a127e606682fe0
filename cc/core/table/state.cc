#include "cc/core/table/state.h"

#include <algorithm>

namespace bhe {

TableState::TableState(const TableOptions& unchecked, uint64_t seed,
                       const float* rows)
    : options(unchecked.Check()),
      initial(std::make_unique<InitialValues>(options, seed, rows)),
      policy(options.policy->Make(options, *initial)),
      store(options.value_type, policy->SizeClasses(), options.num_shards) {}

void TableState::Read(int64_t key, Row row, int64_t columns, float* to) const {
  const int64_t stored = row ? std::min(row.columns(), columns) : 0;
  if (stored > 0) DecodeValues(options.value_type, row.values(), stored, to);
  if (stored < columns) policy->ReadUnstored(key, stored, columns, to);
}

void TableState::Erase(const int64_t* keys, int64_t count) {
  store.Erase(keys, count,
              [&](int64_t key) { journal.NoteRemoval(step, key); });
}

void TableState::SetSlotLayout(const SlotLayout& layout) {
  const bool afresh = !layout.SameRule(store.slot_layout());
  policy->SetSlotLayout(layout, store);
  if (!afresh) return;
  ++scans;
  journal.Forget(step);
}

}  // namespace bhe
