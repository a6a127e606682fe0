#include "cc/core/base/executor.h"

#include <algorithm>

#include "tests/cc/check.h"

namespace bhe {
namespace {

// As when TensorFlow's pool is busy with other ops.
TEST(WorkFinishesWhenNoHelperStarts) {
  std::vector<std::function<void()>> helpers;
  const Executor executor(Isa::kPortable, 4,
                          [&](auto helper) { helpers.push_back(helper); });
  std::vector<int> visits(1001);
  executor.ForRanges(visits.size(), 1e9, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  CHECK(helpers.size() == 3);
  for (const auto& late : helpers) late();
  CHECK(std::count(visits.begin(), visits.end(), 1) == 1001);
}

}  // namespace
}  // namespace bhe
