#include "cc/core/budget/budget_policy.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <utility>

#include "cc/core/budget/frozen_size.h"
#include "cc/core/budget/price.h"
#include "cc/core/budget/shared_gradient.h"

namespace bhe {
namespace {

// The most harm that one step may do, in the sense of GentlePrice.
constexpr double kMostHarm = 1. / 24;
// In its first steps a table knows little, but its first keys have taken whole
// rows. It may then lose a few times what the step has brought.
constexpr int64_t kFirstSteps = 12;
// In occurrences for each byte of the budget: the time between halvings of the
// counts, and that which one takes under a large budget.
constexpr double kHalfLife = 32, kHalvingTime = 0.25;

// What training under Adagrad aims to take for each byte of the budget. The
// limit is 20, but the store takes a few steps to follow a change, such as the
// growth of narrow rows.
constexpr double kTrainingBytes = 19.5, kWhileNarrowRowsGrow = 18.75;
// A smaller budget may take as much as this one, as speed matters more there.
constexpr int64_t kLeastLimited = 1000000;

constexpr int64_t kPrefetchKeys = 8;

// What the count of a key is worth while it may never have come before. It is 1
// unless such keys hardly ever come again, as in a crawler's flood.
float Promise(const Census& census) {
  // By Good and Turing, a key that came once is to come so many times more.
  const double again =
      (census.Occurrences(1, 2) + 1) / (census.Occurrences(0, 1) + 1);
  return std::clamp(4 * again, 0x1p-10, 1.);
}

}  // namespace

void CheckMemory(int64_t memory, int64_t width) {
  if (memory < MinMemory(width) || memory > kMaxMemory) {
    Refuse("memory = ", memory, " bytes is impossible; at a width of ", width,
           " use ", MinMemory(width), " to ", kMaxMemory);
  }
}

std::vector<int64_t> OwnWidths(int64_t width) {
  std::vector<int64_t> widths;
  for (int64_t columns = 1; columns < width; columns *= 2)
    widths.push_back(columns);
  widths.push_back(width);
  return widths;
}

void BudgetOptions::Check(const TableOptions& table) const {
  CheckMemory(memory, table.width());
  if (table.num_blocks != 1 || table.num_shards != 1 || table.part.count != 1 ||
      table.value_type != ValueType::kFloat32) {
    Refuse("a table with a budget has one float32 block and one shard");
  }
}

std::unique_ptr<WidthPolicy> BudgetOptions::Make(
    const TableOptions& table, const InitialValues& initial) const {
  return std::make_unique<BudgetPolicy>(memory, table.width(), table.large_from,
                                        initial);
}

BudgetPolicy::BudgetPolicy(int64_t memory, int64_t width, int64_t large_from,
                           const InitialValues& initial)
    : WidthPolicy(/*min_blocks=*/1, Reads::kCount),
      memory(memory),
      census(memory),
      large_from_(large_from) {
  static_assert(kWideCodebooks * WideRowsFor(kMaxMemory, 1) <= kInitialRows);
  shared.salt = Salt(initial.seed(), 0, 0);
  shared.wide = SharedMatrix(kWideCodebooks, WideRowsFor(memory, width), width,
                             SlotCount());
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
  const auto floats = [&](const SharedMatrix& matrix) {
    return matrix.rows * (matrix.width + layout.all().Floats(matrix.width));
  };
  return (floats(shared.wide) + floats(shared.narrow)) * sizeof(float) +
         sketch.size() * sizeof(*sketch.data()) +
         2 * census.sample.cells().size() * sizeof(KeySample::Member);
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
                                   const SlotSources& sources,
                                   const SlotLayout& layout) {
  const SharedRows& other = static_cast<const BudgetPolicy&>(from).shared;
  shared.wide.CopySlots(other.wide, sources, layout);
  shared.narrow.CopySlots(other.narrow, sources, layout);
}

std::unique_ptr<SharedUpdate> BudgetPolicy::PrepareSharedUpdate(
    const Executor& executor, int64_t num_keys, SlotCount before) {
  return MakeSharedGradient(executor, shared, num_keys, before);
}

std::vector<Row> BudgetPolicy::Admit(const Executor& executor,
                                     const SparseGradient& gradient,
                                     TableState& state) {
  RowStore& store = state.store;
  GrowNarrow(narrow_rows_due, store);
  // The counts of a warm start may be far beyond any that training could match.
  if (const double most = 2 * kHalfLife * memory;
      census.gauges.total > 2 * most) {
    const float factor = most / census.gauges.total;
    ScaleCounts(executor, factor, {}, state);
    census.Fade(factor);
  }
  const int top = store.num_size_classes() - 1;
  std::vector<double> bars(top);  // What a key must pass to leave each class.
  for (int c = 0; c < top; ++c)
    bars[c] = kHysteresis * gauges.price * Demand(store.columns(c + 1));

  std::vector<Row> rows = store.Find(executor, gradient.keys);
  const int64_t size = step_keys_ = gradient.size();
  const auto sampled = [&](int64_t i, std::vector<int64_t>& places) {
    if (census.Samples(shared.HashOf(gradient.keys[i]))) places.push_back(i);
  };
  for (const int64_t i :
       executor.Collect<int64_t>(size, 4 * kCostPerRow, sampled))
    census.AddToSample(shared.HashOf(gradient.keys[i]), gradient.counts[i]);
  occurrences_ =
      std::accumulate(gradient.counts.begin(), gradient.counts.end(), 0.);
  census.AddToTotal(occurrences_);
  gauges.since_halving += occurrences_;
  gauges.since_review += occurrences_;

  const bool sketched = sketch.size() > 0;
  // Below this, the sketch cannot tell that a key has come before.
  const float doubt = 2 + 2 * sketch.Noise(), promise = Promise(census);
  promotions_.clear();
  taught_keys.clear();
  // The new count of each key that had no row, and else -1.
  const std::unique_ptr<float[]> counts(new float[size]);
  const std::vector<Resizing> promotions = executor.Collect<Resizing>(
      size, kCostPerFind, [&](int64_t i, auto& results) {
        if (i + 2 * kPrefetchKeys < size)
          rows[i + 2 * kPrefetchKeys].PrefetchKey();
        if (const int64_t later = i + kPrefetchKeys; later < size) {
          if (rows[later]) {
            rows[later].PrefetchCounters();
          } else if (sketched) {
            sketch.Prefetch(shared.HashOf(gradient.keys[later]));
          }
        }
        const float occurrences = gradient.counts[i];
        const uint64_t hash = shared.HashOf(gradient.keys[i]);
        const int own = rows[i] ? rows[i].size_class() : 0;
        const float count = rows[i] ? rows[i].count() + occurrences
                                    : (sketched ? sketch.Count(hash) : 0) +
                                          occurrences + Jitter(hash);
        if (rows[i]) rows[i].SetCount(count);
        const float worth = !rows[i] && count < doubt ? promise * count : count;
        int due = own;
        while (due < top && worth > bars[due]) ++due;
        if (due > own) results.push_back({i, due});
        counts[i] = rows[i] ? -1 : due > own ? worth : count;
      });
  promotions_.resize(promotions.size());
  executor.ForRanges(
      promotions.size(), 4 * kCostPerRow, [&](int64_t m, int64_t end) {
        for (; m < end; ++m) {
          const int64_t i = promotions[m].place;
          promotions_[m] = {gradient.keys[i],
                            counts[i] < 0 ? rows[i].size_class() : 0};
        }
      });

  store.Resize(executor, gradient.keys, promotions, this, state.step, rows);
  executor.ForRanges(size, kCostPerFind, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      if (const int64_t later = i + kPrefetchKeys;
          later < end && sketched && !rows[later])
        sketch.Prefetch(shared.HashOf(gradient.keys[later]));
      if (counts[i] < 0) continue;
      if (rows[i]) {
        rows[i].SetCount(counts[i]);
      } else {
        // There is a sketch, as there is a price.
        sketch.RaiseTo(shared.HashOf(gradient.keys[i]), counts[i]);
      }
    }
  });
  return rows;
}

void BudgetPolicy::FinishStep(const Executor& executor, TableState& state) {
  const double brought = occurrences_ / std::max(census.gauges.total, 1.);
  const double harm = state.step > kFirstSteps
                          ? kMostHarm
                          : std::clamp(3 * brought, kMostHarm, 1.);
  HalveCountsIfDue(executor, state);
  Squeeze(executor, Review(harm, state), harm, state);
  lost_since_step_ = {};
  promotions_ = std::vector<Promotion>();
  LimitOverhead(state.store);
  // Faster than the squeezes, which leave the holes.
  state.store.Compact(
      executor, 2 * std::max(KeysToVisit(state.options.large_from, step_keys_),
                             std::exchange(keys_squeezed_, 0)));
  if (IsLarge() && sketch.size() == 0) {
    const int64_t room = Room(shared.narrow.codebook_rows);
    sketch.Prepare(executor, memory, 2. * OwnBytes(state.store) / room - 1);
  }
}

// Other optimizers are priced as Adagrad, so that their index is no fuller.
void BudgetPolicy::LimitOverhead(RowStore& store) const {
  const int64_t floats =
      shared.wide.rows * shared.wide.width +
      kNarrowCodebooks * std::max(shared.narrow.codebook_rows, narrow_rows_due);
  const double aim =
      NeedsMoreNarrowRows() ? kWhileNarrowRowsGrow : kTrainingBytes;
  store.LimitOverhead(aim * std::max(memory, kLeastLimited) -
                      sizeof(*sketch.data()) * memory -
                      2 * (floats * sizeof(float) + store.bytes().values));
}

void BudgetPolicy::Tidy(const Executor& executor, RowStore& store) const {
  try {
    LimitOverhead(store);
    store.Compact(executor);
  } catch (const std::bad_alloc&) {
    // The edit is whole, and the next steps go on with this.
  }
}

// A large budget takes a range of the keys at each step.
void BudgetPolicy::HalveCountsIfDue(const Executor& executor,
                                    TableState& state) {
  if (halved == 0 && gauges.since_halving < kHalfLife * memory) return;
  const KeyRange range = KeyRange::From(
      halved, IsLarge() ? occurrences_ / (kHalvingTime * memory) : 1);
  ScaleCounts(executor, 0.5f, range, state);
  halved = range.end % kPositions;
  if (range.end < kPositions) return;
  census.Forget();
  gauges.since_halving = 0;
}

void BudgetPolicy::ScaleCounts(const Executor& executor, float factor,
                               KeyRange range, TableState& state) {
  state.store.Collect<char>(executor, range, [=](Row row, auto&) {
    row.SetCount(row.count() * factor);
  });
  sketch.Scale(factor, range);
  if (range.end < kPositions) return;
  census.Scale(factor);
  gauges.price *= factor;
  ++state.scans;
}

}  // namespace bhe
