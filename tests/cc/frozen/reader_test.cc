#include "cc/core/frozen/reader.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "cc/core/frozen/exact_index.h"
#include "cc/core/frozen/scan.h"
#include "tests/cc/check.h"
#include "tests/cc/threads.h"

namespace bhe {
namespace {

// Arrays of exactly their size, so that the sanitizer sees any read past one.
struct File {
  FrozenWeights Weights() const {
    FrozenWeights weights(sizes.data(), sizes.size());
    for (const auto& [name, array] : arrays) {
      weights.Add(name, array.first.data(), array.first.size() / array.second,
                  array.second);
    }
    return weights;
  }
  template <typename T>
  void Set(const std::string& name, const std::vector<T>& values) {
    const char* const bytes = reinterpret_cast<const char*>(values.data());
    arrays[name] = {{bytes, bytes + values.size() * sizeof(T)}, sizeof(T)};
  }

  std::vector<int64_t> sizes;
  std::map<std::string, std::pair<std::vector<char>, int64_t>> arrays = {};
};

std::vector<float> Read(const Executor& executor, FrozenReader& reader,
                        const std::vector<int64_t>& keys, int64_t bag = 0) {
  TableBatch batch;
  batch.keys = {keys.data(), static_cast<int64_t>(keys.size())};
  batch.keys.mask = 3;
  batch.combiner = bag ? Combiner::kMean : Combiner::kNone;
  batch.bags.size = std::max<int64_t>(bag, 1);
  batch.bags.count = keys.size() / batch.bags.size;
  reader.Check(batch, "layer");
  std::vector<float> output(batch.bags.count * reader.width());
  FrozenLookup(executor, reader, batch, nullptr, output.data());
  return output;
}

TEST(ThreadsFindEachKeyOfAFrozenTableAndNoOther) {
  for (const int64_t count : {0, 1, 2, 31, 32, 9000}) {
    std::vector<int64_t> keys(count), asked;
    std::vector<float> values(count + 1), expected;
    for (int64_t i = 0; i < count; ++i) {
      keys[i] = INT64_MIN + (i << 40);
      values[i] = i + 1;
      asked.insert(asked.end(), {keys[i], keys[i] + 1});
      expected.insert(expected.end(), {values[i], 0});
    }
    std::vector<uint16_t> pilots(PilotsFor(count));
    std::vector<uint64_t> entries(CellsFor(count));
    const int64_t salt =
        BuildExactIndex(keys.data(), count, pilots.data(), entries.data());
    File file{{count, 1, count + 1, 0}};
    file.Set<int64_t>("header", {salt, 0, count});
    file.Set("pilots", pilots);
    file.Set("entries", entries);
    file.Set("block_values", values);
    const auto reader = TableReader(file.Weights(), Storage::kFloat32, 1);
    for (const Isa isa : SupportedIsas())
      CHECK(Read(testing::WithThreads(isa, 3), *reader, asked) == expected);
  }
}

TEST(AnIndexRefusesARepeatedKey) {
  const int64_t keys[] = {5, 5};
  uint16_t pilots[1];
  uint64_t entries[3];
  CHECK_REFUSES("a key twice", BuildExactIndex(keys, 2, pilots, entries));
}

// Sizes of learned codes that are each possible, but need not suit each other.
std::vector<int64_t> SizesOfCodes(std::mt19937_64& random, int64_t width) {
  const auto draw = [&](int64_t count) -> int64_t { return random() % count; };
  const int64_t members = 1 + draw(2), axes = draw(2) * (1 + draw(width));
  const int64_t levels = draw(3), stages = draw(4);
  std::vector<int64_t> sizes = {draw(2),
                                draw(8) == 0,
                                draw(2),
                                members,
                                draw(2) * draw(40),
                                8 << draw(2),
                                axes,
                                1 + draw(width),
                                1 + draw(20),
                                levels,
                                stages};
  for (int64_t m = 0; m < members; ++m) sizes.push_back(4 + draw(300));
  for (int64_t k = 0; k < levels; ++k)
    sizes.insert(sizes.end(), {1 + draw(3), 1 + draw(10), draw(99)});
  for (int64_t s = 0; s < stages; ++s) {
    const int64_t rows = draw(2) * (draw(2) ? 256 : 1 + draw(9));
    sizes.insert(sizes.end(), {1 + draw(50), 1 + draw(6), draw(3),
                               draw(2) * draw(60), rows});
    if (rows) {
      sizes.push_back(1 + draw(width));
      continue;
    }
    sizes.insert(sizes.end(), {draw(2), draw(2), draw(256)});
    for (int64_t c = 0; c < (axes ? axes : width); ++c)
      sizes.push_back(draw(3) * draw(3));
  }
  return sizes;
}

// Draws any sizes, gives the reader random weights of whatever sizes it then
// asks for, and looks keys up. It must refuse, or stay in bounds.
TEST(NoSizesOrWeightsLeadAFrozenReaderOutOfBounds) {
  std::mt19937_64 random(1);
  const int64_t choices[] = {0, 0, 1, 1, 1, 2, 2, 3, 4, 6, 8, 8, 32, -1};
  int lookups[4] = {};
  for (int run = 0; run < 6400; ++run) {
    const int kind = run / 4 % 4;
    File file{std::vector<int64_t>(kind == 0   ? 4
                                   : kind == 1 ? 2 + 2 * (random() % 3)
                                               : 8 + 2 * (random() % 3))};
    for (int64_t& size : file.sizes) size = choices[random() % 14];
    if (kind == 2) file.sizes[0] &= 1;
    const auto storage = static_cast<Storage>(random() % 6);
    const int64_t width = 1 + random() % 20;
    if (kind == 3) file.sizes = SizesOfCodes(random, width);
    std::vector<int64_t> keys(600);
    for (int64_t& key : keys) key = random() % (run % 2 ? 4 : UINT64_MAX);

    const auto make = kind == 0   ? TableReader
                      : kind == 1 ? AdaptiveReader
                      : kind == 2 ? LearnedReader
                                  : CodesReader;
    for (int mended = 0; mended < 30; ++mended) {
      const std::string refusal = testing::Refusal([&] {
        const auto reader = make(file.Weights(), storage, width);
        Read(Executor(ActiveIsa()), *reader, {keys[0], keys[1]});
        Read(Executor(ActiveIsa()), *reader, keys, run % 4 * 100);
        ++lookups[kind];
        if (kind != 3) return;
        const std::vector<float> queries(5 * width, 1);
        float scores[10];
        int32_t rows[10];
        BestRows(Executor(ActiveIsa()), Codes(file.Weights(), storage, width),
                 {queries.data(), 1 + run % 5, 0}, 2, scores, rows);
      });
      char name[40];
      long count, bytes;
      if (std::sscanf(refusal.c_str(),
                      "the weight \"%39[^\"]\" has %*d values of %*d bytes, "
                      "but needs %ld of %ld",
                      name, &count, &bytes) != 3) {
        break;
      }
      std::vector<char> array(count * bytes);
      // Small values and zeros pass more checks, and match more tags.
      const int limit = random() % 2 ? 256 : 1 + random() % 2;
      for (char& byte : array) byte = random() % limit;
      file.arrays[name] = {std::move(array), bytes};
    }
  }
  CHECK(*std::min_element(lookups, lookups + 4) > 30);
}

}  // namespace
}  // namespace bhe
