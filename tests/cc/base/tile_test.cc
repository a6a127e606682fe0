#include "cc/core/base/tile.h"

#include <numeric>

#include "tests/cc/check.h"

namespace bhe {
namespace {

// Outside Dispatch the compiler splits wide registers, so every size of tile
// is tested on every processor.
template <typename T, int kBytes>
void CheckEveryWidth() {
  for (int width = 1; width <= 200; ++width) {
    std::vector<T> from(width), to(width, 1000);
    std::iota(from.begin(), from.end(), 0);
    WithTiling<T, kBytes>(width, [&](auto tiling) {
      tiling.ForEach([&](auto tile, int64_t column) {
        tile.Load(to.data() + column);
        tile.Add(from.data() + column);
        tile.Store(to.data() + column);
      });
    });
    for (int column = 0; column < width; ++column)
      CHECK(to[column] == 1000 + column);
  }
}

TEST(TilesAddToEachColumnOnce) {
  CheckEveryWidth<float, 16>();
  CheckEveryWidth<float, 32>();
  CheckEveryWidth<float, 64>();
  CheckEveryWidth<double, 16>();
  CheckEveryWidth<double, 32>();
  CheckEveryWidth<double, 64>();
}

}  // namespace
}  // namespace bhe
