#include "cc/core/budget/budget_policy.h"

#include <algorithm>
#include <utility>

#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/price.h"
#include "cc/core/budget/shared_gradient.h"

namespace bhe {
namespace {

// The wide rows take at most 1/kWideShare of a budget, or are 2 in a codebook.
constexpr int64_t kWideShare = 200;
// A key gains columns only at this multiple of the count that keeps them, so
// that keys near the price do not come and go and lose what they have learnt.
constexpr double kHysteresis = 2;
// A squeeze scans the table, so it frees 1/kHeadroom of the own rows' bytes.
constexpr int64_t kHeadroom = 32;
// In occurrences for each byte of the budget.
constexpr double kHalfLife = 32, kWindow = 4;
// When more than this share of a window's occurrences get no row, narrow shared
// rows serve better, and own rows keep only 1/kOwnShare of the budget. With so
// little they must then serve as many again to win the rest back.
constexpr double kMostMissed = 0.25;
constexpr int64_t kOwnShare = 16;

constexpr int64_t kPrefetchKeys = 8;

// Added to a count, so that a price can separate keys that are equally
// frequent.
float Jitter(uint64_t hash) { return ((hash >> 42) + 1) * 0x1p-24f; }

}  // namespace

std::vector<int64_t> OwnWidths(int64_t width) {
  std::vector<int64_t> widths;
  for (int64_t columns = 1; columns < width; columns *= 2)
    widths.push_back(columns);
  widths.push_back(width);
  return widths;
}

void BudgetOptions::Check(const TableOptions& table) const {
  if (memory < MinMemory(table.width()) || memory > kMaxMemory) {
    Refuse("memory = ", memory, " bytes is impossible; at a width of ",
           table.width(), " use ", MinMemory(table.width()), " to ",
           kMaxMemory);
  }
  if (table.num_blocks != 1 || table.num_shards != 1 || table.part.count != 1 ||
      table.value_type != ValueType::kFloat32) {
    Refuse("a table with a budget has one float32 block and one shard");
  }
}

std::unique_ptr<WidthPolicy> BudgetOptions::Make(
    const TableOptions& table, const InitialValues& initial) const {
  return std::make_unique<BudgetPolicy>(memory, table.width(), initial);
}

BudgetPolicy::BudgetPolicy(int64_t memory, int64_t width,
                           const InitialValues& initial)
    : WidthPolicy(/*min_blocks=*/1), memory(memory) {
  int64_t codebook_rows = kInitialRows / kWideCodebooks;
  // Two codebooks of half-byte values.
  while (codebook_rows > 2 && codebook_rows * width > memory / kWideShare)
    codebook_rows /= 2;
  shared.salt = Salt(initial.seed(), 0, 0);
  shared.wide = SharedMatrix(kWideCodebooks, codebook_rows, width, {});
  for (int64_t i = 0; i < shared.wide.rows * width; ++i)
    shared.wide.values.data()[i] = initial.rows()[i] / kWideCodebooks;
}

int64_t BudgetPolicy::FrozenBytes(const RowStore& store, int value_bits) const {
  return SharedBytes(shared, value_bits) +
         OwnBytes(store, store.KeysBySizeClass(), value_bits);
}

int BudgetPolicy::FinestBits(const RowStore& store) const {
  for (const int bits : kValueBits) {
    if (FrozenBytes(store, bits) <= memory) return bits;
  }
  return kFewestBits;
}

int64_t BudgetPolicy::TrainingBytes(const SlotLayout& layout) const {
  const int64_t values =
      shared.wide.rows * shared.wide.width + shared.narrow.rows;
  return values * (1 + layout.count()) * sizeof(float) +
         sketch.size() * sizeof(*sketch.data());
}

std::vector<int64_t> BudgetPolicy::SizeClasses() const {
  std::vector<int64_t> columns = OwnWidths(shared.wide.width);
  columns.insert(columns.begin(), 0);
  return columns;
}

void BudgetPolicy::SetSlotLayout(SlotLayout layout, const SlotSources& sources,
                                 RowStore& store) {
  if (sources.KeepAll(store.slot_layout().count()))
    return store.SetSlotLayout(std::move(layout), sources);
  SharedMatrix wide = shared.wide.WithSlots(layout, sources);
  SharedMatrix narrow = shared.narrow.WithSlots(layout, sources);
  store.SetSlotLayout(std::move(layout), sources);
  shared.wide = std::move(wide);
  shared.narrow = std::move(narrow);
}

void BudgetPolicy::CopySharedSlots(const WidthPolicy& from,
                                   const SlotSources& sources) {
  const SharedRows& other = static_cast<const BudgetPolicy&>(from).shared;
  shared.wide.CopySlots(other.wide, sources);
  shared.narrow.CopySlots(other.narrow, sources);
}

std::unique_ptr<SharedUpdate> BudgetPolicy::PrepareSharedUpdate(
    int64_t num_keys, int first_slot) {
  return MakeSharedGradient(shared, num_keys, first_slot);
}

std::vector<Row> BudgetPolicy::Admit(const Executor& executor,
                                     const SparseGradient& gradient,
                                     TableState& state) {
  RowStore& store = state.store;
  const int top = store.num_size_classes() - 1;
  std::vector<double> bars(top);  // What a key must pass to leave each class.
  for (int c = 0; c < top; ++c)
    bars[c] = kHysteresis * gauges.price * Demand(store.columns(c + 1));

  std::vector<Row> rows = store.Find(executor, gradient.keys);
  std::vector<Resizing> promotions;
  std::vector<std::pair<int64_t, float>> newcomers;  // Places and counts.
  const bool sketched = sketch.size() > 0;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    if (const int64_t later = i + kPrefetchKeys; later < gradient.size()) {
      if (rows[later]) {
        rows[later].PrefetchCounters();
      } else if (sketched) {
        sketch.Prefetch(shared.HashOf(gradient.keys[later]));
      }
    }
    const float occurrences = gradient.counts[i];
    gauges.seen += occurrences;
    gauges.since_halving += occurrences;
    const int own = rows[i] ? rows[i].size_class() : 0;
    const uint64_t hash = shared.HashOf(gradient.keys[i]);
    const float count = rows[i] ? rows[i].counters().freq_acc += occurrences
                                : (sketched ? sketch.Count(hash) : 0) +
                                      occurrences + Jitter(hash);
    int due = own;
    while (due < top && count > bars[due]) ++due;
    if (due > own) {
      promotions.push_back({i, due});
      if (!rows[i]) newcomers.emplace_back(i, count);
    } else if (!rows[i]) {
      sketch.RaiseTo(hash, count);  // There is one, as there is a price.
      gauges.missed += occurrences;
    }
  }

  store.Resize(executor, gradient.keys, promotions, this, state.step, rows);
  for (const auto& [place, count] : newcomers)
    rows[place].counters().freq_acc = count;
  return rows;
}

void BudgetPolicy::FinishStep(const Executor& executor, TableState& state) {
  if (gauges.seen >= kWindow * memory) {
    UseNarrowRows(executor, gauges.missed > kMostMissed * gauges.seen, state);
    gauges.seen = gauges.missed = 0;
  }
  if (gauges.since_halving >= kHalfLife * memory) {
    HalveCounts(state);
    gauges.since_halving = 0;
  }
  Fit(executor, state);
}

void BudgetPolicy::Fit(const Executor& executor, TableState& state) {
  Squeeze(executor, memory - SharedBytes(shared, kFewestBits), state);
}

void BudgetPolicy::Squeeze(const Executor& executor, int64_t room,
                           TableState& state) {
  RowStore& store = state.store;
  if (OwnBytes(store, store.KeysBySizeClass(), kFewestBits) <= room) return;
  if (sketch.size() == 0) sketch.Allocate(memory);
  const float price = ClearingPrice(store, room - room / kHeadroom);
  gauges.price = std::max<double>(gauges.price, price);
  std::vector<float> demands(store.num_size_classes());
  for (size_t c = 0; c < demands.size(); ++c)
    demands[c] = Demand(store.columns(c));
  const auto affords = [&](Row row, int size_class) {
    return row.counters().freq_acc / demands[size_class] > price;
  };
  const std::vector<int64_t> too_wide = store.Scan(
      executor, [&](Row row) { return !affords(row, row.size_class()); });
  store.Narrow(too_wide.data(), too_wide.size(), [&](Row row) {
    for (int c = row.size_class(); c > 0; --c) {
      if (affords(row, c)) return c;
    }
    sketch.RaiseTo(shared.HashOf(row.key()), row.counters().freq_acc);
    ++state.evictions;
    return RowStore::kErased;
  });
  store.Compact();
  ++state.scans;
}

void BudgetPolicy::HalveCounts(TableState& state) {
  state.store.ForEachCounters([](int, Counters* counters, int64_t count) {
    for (int64_t i = 0; i < count; ++i) counters[i].freq_acc /= 2;
  });
  sketch.Halve();
  gauges.price /= 2;
  ++state.scans;
}

void BudgetPolicy::UseNarrowRows(const Executor& executor, bool use,
                                 TableState& state) {
  if (use == (shared.narrow.rows > 0)) return;
  if (!use) {
    shared.narrow = SharedMatrix();
    gauges.price = 0;
    return;
  }
  const int64_t bytes = memory - memory / kOwnShare -
                        SharedBytes(shared, kFewestBits) - 2 * sizeof(float);
  // First, so that the old rows and the new are never held together.
  Squeeze(executor, memory / kOwnShare, state);
  // Two rows fit a byte.
  shared.narrow = SharedMatrix(kNarrowCodebooks, bytes / kNarrowCodebooks * 2,
                               1, state.store.slot_layout());
}

}  // namespace bhe
