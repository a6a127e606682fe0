// What a delta has to tell and the keys' own counters cannot: which keys went,
// and the thresholds of each fold. It forgets its oldest pages so as to stay
// small beside the table. A snapshot has only what it knows of the last step.
#ifndef BHE_CORE_TABLE_JOURNAL_H_
#define BHE_CORE_TABLE_JOURNAL_H_

#include <algorithm>
#include <cstdint>
#include <list>
#include <new>
#include <utility>
#include <vector>

namespace bhe {

class Journal {
 public:
  // The end of a step, and the edits made before the next one.
  struct Page {
    int64_t step;
    bool upserted = false;
    std::vector<double> thresholds = {};  // Empty unless the step folded.
    std::vector<int64_t> removed = {};
  };

  // Past this many folds, sending the whole table is quicker than replaying.
  static constexpr int64_t kMaxFolds = 64;

  const std::list<Page>& pages() const { return pages_; }
  // Whether it has all that happened from the end of `step` on.
  bool Covers(int64_t step) const { return step >= first_step_; }
  // Whether that is also enough to bring a copy at `step` up to date.
  bool Serves(int64_t step) const { return Covers(step) && step > doubted_; }
  int64_t bytes() const {
    return pages_.size() * sizeof(Page) + removed_ * sizeof(int64_t);
  }

  // After this, NoteUpsert needs no memory.
  void Open(int64_t step) { At(step); }
  void NoteUpsert(int64_t step) { At(step).upserted = true; }
  // Never throws, so that removing keys needs no memory.
  void NoteRemoval(int64_t step, int64_t key) {
    try {
      At(step).removed.push_back(key);
      ++removed_;
    } catch (const std::bad_alloc&) {
      Forget(step);
    }
  }
  void NoteFold(int64_t step, const std::vector<double>& thresholds) {
    At(step).thresholds = thresholds;
    ++folds_;
  }

  // After a change at `step` that no page describes.
  void Forget(int64_t step) {
    pages_.clear();
    removed_ = folds_ = 0;
    first_step_ = step + 1;
  }

  // Starts from the end of a step, with the edits that `page` has of it.
  void StartFrom(Page page) {
    Forget(page.step - 1);
    if (!page.upserted && page.removed.empty()) return;
    pages_.push_back(std::move(page));
    removed_ = pages_.back().removed.size();
  }
  // After a table was replaced: a copy at `step` may be one of the earlier.
  void Doubt(int64_t step) { doubted_ = step; }

  // Keeps 2 bytes for each of the table's entries, or 512 KiB.
  void Trim(int64_t entries) {
    while (folds_ > kMaxFolds ||
           bytes() > std::max<int64_t>(2 * entries, 512 << 10)) {
      const Page& oldest = pages_.front();
      first_step_ = std::max(first_step_, oldest.step + 1);
      removed_ -= oldest.removed.size();
      folds_ -= !oldest.thresholds.empty();
      pages_.pop_front();
    }
  }

 private:
  Page& At(int64_t step) {
    if (pages_.empty() || pages_.back().step != step) pages_.push_back({step});
    return pages_.back();
  }

  std::list<Page> pages_;
  int64_t first_step_ = 1;
  int64_t doubted_ = -1;
  int64_t removed_ = 0;
  int64_t folds_ = 0;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_JOURNAL_H_
