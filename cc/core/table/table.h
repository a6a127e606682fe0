// A table that any number of threads may use.
//
// Readers run together, and a writer alone. An open snapshot holds off writers
// but not readers, nor gradients that come to wait.
#ifndef BHE_CORE_TABLE_TABLE_H_
#define BHE_CORE_TABLE_TABLE_H_

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <utility>

#include "cc/core/table/commit.h"
#include "cc/core/table/state.h"
#include "cc/core/training/pending_gradients.h"

namespace bhe {

class Table {
 public:
  // `name` is for messages.
  Table(std::string name, const TableOptions& options, uint64_t seed,
        const float* initial)
      : name_(std::move(name)),
        options_(options),
        state_(options, seed, initial) {}

  const std::string& name() const { return name_; }
  const TableOptions& options() const { return options_; }

  // Each returns `body(state)`. Read first brings outdated rows up to date,
  // while in the other two the body has to allow for them.
  template <typename Body>
  auto Read(const Body& body) const {
    std::unique_lock<std::mutex> turn(turn_);
    CatchUp();
    const std::shared_lock<std::shared_mutex> lock(state_mutex_);
    turn.unlock();
    return body(std::as_const(state_));
  }
  template <typename Body>
  auto ReadAtOnce(const Body& body) const {
    std::unique_lock<std::mutex> turn(turn_);
    const std::shared_lock<std::shared_mutex> lock(state_mutex_);
    turn.unlock();
    return body(std::as_const(state_));
  }
  template <typename Body>
  auto Write(const Body& body) {
    std::unique_lock<std::mutex> turn(turn_);
    no_snapshots_.wait(turn, [this] { return snapshots_ == 0; });
    const std::lock_guard<std::shared_mutex> lock(state_mutex_);
    return body(state_);
  }

  // ReadAtOnce for a lookup of so many keys. Outdated rows are slower to read,
  // so once training has paused, each lookup brings some more up to date.
  template <typename Body>
  auto LookUp(const Executor& executor, int64_t keys, const Body& body) const {
    if (++lookups_since_step_ > kLookupsInAStep) {
      const std::lock_guard<std::mutex> turn(turn_);
      CatchUp(executor, 1024. + 2 * keys);
    }
    return ReadAtOnce(body);
  }

  // Returns `body(pending)`. It may be called inside Read or Write.
  template <typename Body>
  auto WithPending(const Body& body) {
    const std::lock_guard<std::mutex> lock(pending_mutex_);
    return body(pending_);
  }

  // One step. `update.sum` is the sum of `terms`, which may be pending here. No
  // terms are no step, as when the optimizer only accumulates.
  //
  // If memory runs out, either no value has changed and the gradients still
  // wait, or the step is whole and only its fold or eviction is not.
  void Commit(const Executor& executor, const Update& update,
              const std::vector<ScaledGradient>& terms) {
    Write([&](TableState& state) {
      if (terms.empty()) return Settle(update, state);
      lookups_since_step_ = 0;
      ApplyUpdate(executor, update, state);
      WithPending([&](PendingGradients& pending) { pending.Release(terms); });
      try {
        state.policy->FinishStep(executor, state);
      } catch (...) {
        state.journal.Forget(state.step);  // No copy could replay half a fold.
        throw;
      }
    });
  }

  // One call of an optimizer that takes several batches for a step. It fills
  // `receipt` with zeros or, if the step is due, for the sum of its gradients.
  void Accumulate(const Executor& executor, const Update& update,
                  const std::vector<ScaledGradient>& terms,
                  const float* version_1_receipts, float* receipt) {
    const std::vector<ScaledGradient> step = Write([&](TableState& state) {
      return bhe::Accumulate(update, terms, version_1_receipts, state);
    });
    const ScaledGradient sum = SumGradients(executor, options_.block_dim, step);
    std::fill_n(receipt, kReceiptSize, 0.f);
    WithPending([&](PendingGradients& pending) {
      pending.Remove(terms);
      if (!step.empty()) pending.Add(sum, receipt);
    });
  }

  // Keeps the state as it is while it lives. Unlike a lock, it may end on
  // another thread.
  class Pause {
   public:
    explicit Pause(Table& table) : table_(table) {
      const std::lock_guard<std::mutex> turn(table_.turn_);
      table_.CatchUp();
      ++table_.snapshots_;
    }
    Pause(const Pause&) = delete;
    ~Pause() {
      const std::lock_guard<std::mutex> turn(table_.turn_);
      --table_.snapshots_;
      table_.no_snapshots_.notify_all();
    }
    const TableState& state() const { return table_.state_; }

   private:
    Table& table_;
  };

 private:
  // Under turn_. No row is outdated while a snapshot is open.
  void CatchUp(const Executor& executor = Executor(),
               double most_keys = INFINITY) const {
    if (!state_.policy->has_outdated_rows()) return;
    const std::lock_guard<std::shared_mutex> lock(state_mutex_);
    state_.policy->CatchUp(executor, most_keys, state_);
  }

  static constexpr int64_t kLookupsInAStep = 8;

  const std::string name_;
  const TableOptions options_;

  // Guards snapshots_. A writer holds it throughout, and a reader only to get
  // in, so that a stream of readers cannot starve a writer.
  mutable std::mutex turn_;
  std::condition_variable no_snapshots_;
  int snapshots_ = 0;
  mutable std::atomic<int64_t> lookups_since_step_ = 0;

  mutable std::shared_mutex state_mutex_;
  // Readers change it only in ways that none can see.
  mutable TableState state_;

  std::mutex pending_mutex_;
  PendingGradients pending_;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_TABLE_H_
