#ifndef BHE_TESTS_CC_STORE_CHECK_STORE_H_
#define BHE_TESTS_CC_STORE_CHECK_STORE_H_

#include <set>
#include <vector>

#include "cc/core/store/row_store.h"
#include "tests/cc/check.h"

namespace bhe::testing {

// Throws unless each key has a row to itself, and no row is without a key.
inline void CheckStore(const RowStore& store) {
  std::set<const void*> used;
  std::vector<int64_t> by_class(store.num_size_classes());
  store.ForEach([&](Row row) {
    const int64_t key = row.key();
    Row found;
    store.Find(&key, 1, &found);
    CHECK(found && &found.earned_blocks() == &row.earned_blocks());
    const void* const place = row.value_bytes() > 0
                                  ? static_cast<void*>(row.values())
                                  : &row.counters();
    CHECK(used.insert(place).second);
    ++by_class[row.size_class()];
  });
  CHECK(static_cast<int64_t>(used.size()) == store.size());
  CHECK(by_class == store.KeysBySizeClass());
}

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_STORE_CHECK_STORE_H_
