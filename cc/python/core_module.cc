// tensorflow_bhe._core: the core on NumPy arrays. Types are in _core.pyi.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "cc/core/base/features.h"
#include "cc/core/base/hash.h"
#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/budget/budget_policy.h"
#include "cc/core/budget/frozen_size.h"
#include "cc/core/frozen/exact_index.h"
#include "cc/core/frozen/reader.h"
#include "cc/core/hashed/codes.h"
#include "cc/core/learned/pilot_search.h"
#include "cc/core/snapshot/delta.h"
#include "cc/core/table/gather.h"
#include "cc/python/learned_bindings.h"

namespace bhe {
namespace {

namespace py = pybind11;
using namespace pybind11::literals;
using Int64Array = py::array_t<int64_t, py::array::c_style>;

std::vector<py::ssize_t> ShapeOf(const Int64Array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

Int64Array HashArray(const Int64Array& keys, int64_t seed) {
  Int64Array hashes(ShapeOf(keys));
  {
    const py::gil_scoped_release unlocked;
    HashKeys(Executor(ActiveIsa()), keys.data(), keys.size(), Salt(seed, 0, 0),
             hashes.mutable_data());
  }
  return hashes;
}

Int64Array CodeArray(const BinaryCode& code, const Int64Array& hashes) {
  std::vector<py::ssize_t> shape = ShapeOf(hashes);
  shape.push_back(code.num_blocks());
  Int64Array indices(shape);
  {
    const py::gil_scoped_release unlocked;
    ComputeCodes(Executor(ActiveIsa()), code, hashes.data(), hashes.size(),
                 indices.mutable_data());
  }
  return indices;
}

// For each block, which bit of the hash each bit of its index is, lowest first.
std::vector<std::vector<int>> BitPositions(const BinaryCode& code) {
  std::vector<std::vector<int>> blocks(code.num_blocks());
  for (int bit = 0; bit < code.length(); ++bit) {
    const uint64_t hash = uint64_t{1} << bit;
    for (int b = 0; b < code.num_blocks(); ++b) {
      if (code.skips() ? code.Index<true>(hash, code.block(b))
                       : code.Index<false>(hash, code.block(b))) {
        blocks[b].push_back(bit);
      }
    }
  }
  return blocks;
}

std::vector<int64_t> FirstRows(const RowScheme& scheme) {
  std::vector<int64_t> rows(scheme.num_blocks());
  for (int b = 0; b < scheme.num_blocks(); ++b) rows[b] = scheme.first_row(b);
  return rows;
}

RowScheme MakeScheme(std::string scheme, int64_t seed, int64_t length,
                     int64_t t, bool hashing, bool shared_table,
                     int64_t num_bins, int64_t num_hashes, int64_t input_dim,
                     int64_t num_remainders) {
  return RowScheme({scheme, seed, length, t, hashing, shared_table, num_bins,
                    num_hashes, input_dim, num_remainders});
}

void CheckPolicy(double beta, double p, int64_t update_every,
                 double min_frequency, int64_t min_blocks) {
  FrequencySettings{PolicyRule::kStable, beta,          p,
                    update_every,        min_frequency, min_blocks}
      .Check();
}

void CheckTable(int64_t block_dim, int64_t num_blocks,
                std::string_view value_dtype, int64_t num_shards,
                int64_t min_blocks) {
  TableOptions{block_dim, num_blocks, nullptr, ParseValueType(value_dtype),
               num_shards}
      .CheckShape();
  CheckMinBlocks(min_blocks, num_blocks);
}

// The salt, the tags and the owners.
py::tuple PlaceArray(const Int64Array& hashes, int tag_bits) {
  KeyFilter filter;
  {
    const py::gil_scoped_release unlocked;
    filter = PlaceKeys(hashes.data(), hashes.size(), tag_bits);
  }
  return py::make_tuple(
      filter.salt,
      py::array_t<uint32_t>(filter.tags.size(), filter.tags.data()),
      Int64Array(filter.owners.size(), filter.owners.data()));
}

// The salt, the pilots and the entries.
py::tuple IndexArray(const Int64Array& keys) {
  py::array_t<int16_t> pilots(PilotsFor(keys.size()));
  Int64Array entries(CellsFor(keys.size()));
  int64_t salt;
  {
    const py::gil_scoped_release unlocked;
    salt = BuildExactIndex(keys.data(), keys.size(),
                           reinterpret_cast<uint16_t*>(pilots.mutable_data()),
                           reinterpret_cast<uint64_t*>(entries.mutable_data()));
  }
  return py::make_tuple(salt, pilots, entries);
}

int64_t SignedSalt(int64_t seed, int64_t feature, int64_t function) {
  return Salt(seed, feature, function);
}

std::vector<std::string> SupportedIsaNames() {
  std::vector<std::string> names;
  for (const Isa isa : SupportedIsas()) names.push_back(IsaName(isa));
  return names;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.def("hash_keys", HashArray, "keys"_a, "seed"_a);
  module.def("salt", SignedSalt, "seed"_a, "feature"_a = 0, "function"_a = 0);
  module.def("active_isa", [] { return IsaName(ActiveIsa()); });
  module.def("supported_isas", SupportedIsaNames);

  module.def("check_policy", CheckPolicy, "beta"_a, "p"_a, "update_every"_a,
             "min_frequency"_a, "min_blocks"_a);
  module.def("check_table", CheckTable, "block_dim"_a, "num_blocks"_a,
             "value_dtype"_a, "num_shards"_a, "min_blocks"_a);
  module.attr("INITIAL_ROWS") = kInitialRows;
  module.attr("ANY_STEP") = kAnyStep;
  module.attr("SPAN_SIZE_BITS") = kSpanSizeBits;
  module.attr("MASKED_SPAN") = kMaskedSpan;
  module.attr("MAX_SHARDS") = kMaxShards;
  module.attr("RECEIPT_SIZE") = kReceiptSize;

  module.def("feature_conflict", FeatureConflict, "saved"_a, "own"_a);
  module.attr("SPACE_BITS") = kSpaceBits;
  module.attr("SPACE_FACTOR") = kSpaceFactor;
  module.attr("MASKED_KEY") = kMaskedKey;

  module.def(
      "narrow_map",
      [](int64_t rows, int64_t places) {
        if (rows < 1 || !NarrowMap::Possible(rows, places))
          Refuse(rows, " narrow rows cannot have ", places, " places");
        const NarrowMap map(rows, places);
        return std::pair(map.shift(), map.split());
      },
      "rows"_a, "places"_a);
  module.def("min_memory", MinMemory, "width"_a);
  module.def("own_widths", OwnWidths, "width"_a);
  module.def("tag_bits", TagBits, "value_bits"_a, "width"_a);
  module.def("place_keys", PlaceArray, "hashes"_a, "tag_bits"_a);
  module.attr("MAX_MEMORY") = kMaxMemory;
  module.attr("MAX_TABLE_WIDTH") = kMaxTableWidth;
  module.attr("WIDE_CODEBOOKS") = kWideCodebooks;
  module.attr("NARROW_CODEBOOKS") = kNarrowCodebooks;
  module.attr("CELLS_PER_BUCKET") = kCellsPerBucket;
  module.attr("TAG_FACTOR") = kTagFactor;

  module.def("pilots_for", PilotsFor, "keys"_a);
  module.def("cells_for", CellsFor, "keys"_a);
  BindLearnedCodes(module);

  module.def("exact_index", IndexArray, "keys"_a);
  module.attr("BLOCK_COLUMNS") = kBlockColumns;
  module.attr("MAX_FROZEN_WIDTH") = kMaxFrozenWidth;

  py::class_<BinaryCode>(module, "BinaryCode")
      .def(py::init<int64_t, int64_t, std::string_view>(), "length"_a, "t"_a,
           "strategy"_a)
      .def("indices", CodeArray, "hashes"_a)
      .def("bit_positions", BitPositions);

  py::class_<RowScheme>(module, "RowScheme")
      .def(py::init(&MakeScheme), "scheme"_a, "seed"_a = 0, "length"_a = 0,
           "t"_a = 0, "hashing"_a = true, "shared_table"_a = false,
           "num_bins"_a = 0, "num_hashes"_a = 0, "input_dim"_a = 0,
           "num_remainders"_a = 0)
      .def_property_readonly("num_blocks", &RowScheme::num_blocks)
      .def_property_readonly("first_rows", FirstRows)
      .def_property_readonly("max_key", &RowScheme::max_key)
      .def_property_readonly("num_rows", &RowScheme::num_rows)
      .def_property_readonly("approximate_rows", &RowScheme::approximate_rows)
      .def_property_readonly(
          "second_codebook_start",
          [](const RowScheme& scheme) { return scheme.first_row(1); });
}

}  // namespace bhe
