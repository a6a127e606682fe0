#include "cc/core/frozen/reader.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "cc/core/frozen/exact_index.h"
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

// Draws any sizes, gives the reader random weights of whatever sizes it then
// asks for, and looks keys up. It must refuse, or stay in bounds.
TEST(NoSizesOrWeightsLeadAFrozenReaderOutOfBounds) {
  std::mt19937_64 random(1);
  const int64_t choices[] = {0, 0, 1, 1, 1, 2, 2, 3, 4, 6, 8, 8, 32, -1};
  int lookups[3] = {};
  for (int run = 0; run < 6000; ++run) {
    const int kind = run % 3;
    File file{std::vector<int64_t>(kind == 0   ? 4
                                   : kind == 1 ? 2 + 2 * (random() % 3)
                                               : 8 + 2 * (random() % 3))};
    for (int64_t& size : file.sizes) size = choices[random() % 14];
    if (kind == 2) file.sizes[0] &= 1;
    const auto storage = static_cast<Storage>(random() % 6);
    const int64_t width = 1 + random() % 20;
    std::vector<int64_t> keys(600);
    for (int64_t& key : keys) key = random() % (run % 2 ? 4 : UINT64_MAX);

    const auto make = kind == 0   ? TableReader
                      : kind == 1 ? AdaptiveReader
                                  : LearnedReader;
    for (int mended = 0; mended < 20; ++mended) {
      const std::string refusal = testing::Refusal([&] {
        const auto reader = make(file.Weights(), storage, width);
        Read(Executor(ActiveIsa()), *reader, {keys[0], keys[1]});
        Read(Executor(ActiveIsa()), *reader, keys, run % 4 * 100);
        ++lookups[kind];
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
  CHECK(*std::min_element(lookups, lookups + 3) > 30);
}

}  // namespace
}  // namespace bhe
