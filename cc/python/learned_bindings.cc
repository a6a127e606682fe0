#include "cc/python/learned_bindings.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "cc/core/base/errors.h"
#include "cc/core/learned/perfect_hash.h"
#include "cc/core/learned/sums.h"
#include "cc/core/learned/trellis.h"
#include "cc/core/learned/words.h"

namespace bhe {
namespace {

namespace py = pybind11;
template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Floats = Array<float>;
using Shape = std::vector<py::ssize_t>;

Executor On(int threads) {
  return Executor(ActiveIsa(), threads, [](std::function<void()> helper) {
    try {
      std::thread(std::move(helper)).detach();
    } catch (const std::system_error&) {  // The caller then does its share.
    }
  });
}

// A size of -1 stands for any.
template <typename T>
const T* Checked(const char* name, const Array<T>& array, const Shape& shape) {
  bool fits = array.ndim() == static_cast<py::ssize_t>(shape.size());
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = shape[axis] < 0 || array.shape(axis) == shape[axis];
  if (!fits) Refuse("the shape of ", name, " does not suit the other arrays");
  return array.data();
}

Points PointsOf(const Floats& points, const Array<int32_t>& groups) {
  const float* const values = Checked("points", points, {-1, -1});
  return {points.shape(0), points.shape(1), values,
          Checked("groups", groups, {points.shape(0)})};
}

// `costs` is [groups, width + 1, rows]. Gives the words and each point's row.
py::tuple Words(const Floats& points, const Array<int32_t>& groups,
                const Floats& costs, const Floats& weights,
                const Array<int64_t>& places, const Array<uint32_t>& salts,
                int64_t code_bits, int64_t num_words, int threads) {
  const Points given = PointsOf(points, groups);
  const float* const matrices =
      Checked("costs", costs, {-1, given.width + 1, -1});
  const RowCosts row_costs(given, matrices, costs.shape(0), costs.shape(2));
  const WordReaders readers{Checked("places", places, {given.count}),
                            Checked("salts", salts, {given.count}),
                            Checked("weights", weights, {given.count})};
  Array<uint64_t> words(num_words);
  Array<uint8_t> rows(given.count);
  {
    const py::gil_scoped_release unlocked;
    EncodeWords(On(threads), row_costs, readers, code_bits, num_words,
                words.mutable_data(), rows.mutable_data());
  }
  return py::make_tuple(words, rows);
}

// Each codebook is its values and its basis. Gives the codes and the losses.
py::tuple Sums(const Floats& points, const Array<int32_t>& groups,
               const Floats& metrics,
               const std::vector<std::pair<Floats, Floats>>& codebooks,
               int beam, int threads) {
  const Points given = PointsOf(points, groups);
  const float* const matrices =
      Checked("metrics", metrics, {-1, given.width, given.width});
  std::vector<Codebook> books;
  for (const auto& [values, basis] : codebooks) {
    const float* const rows = Checked("values", values, {-1, -1});
    books.push_back({values.shape(0), values.shape(1), rows,
                     Checked("basis", basis, {values.shape(1), given.width})});
  }
  Array<uint8_t> codes(
      Shape{given.count, static_cast<py::ssize_t>(books.size())});
  Floats losses(given.count);
  const int64_t num_groups = metrics.shape(0);
  {
    const py::gil_scoped_release unlocked;
    EncodeSums(On(threads), given, matrices, num_groups, books, beam,
               codes.mutable_data(), losses.mutable_data());
  }
  return py::make_tuple(codes, losses);
}

// Gives the bytes and the values that they stand for.
py::tuple Trellis(const Floats& targets, const Floats& weights,
                  const Array<uint8_t>& bits, bool plain, float curve,
                  bool thorough, int threads) {
  const py::ssize_t width = bits.size();
  const auto columns = TrellisColumns(bits.data(), width, plain);
  const float* const values = Checked("targets", targets, {-1, width});
  const float* const scales = Checked("weights", weights, {width});
  const py::ssize_t count = targets.shape(0);
  Array<uint8_t> bytes(Shape{count, TrellisBytes(columns)});
  Floats found(Shape{count, width});
  {
    const py::gil_scoped_release unlocked;
    EncodeTrellis(On(threads), columns, curve, thorough, scales, values, count,
                  bytes.mutable_data(), found.mutable_data());
  }
  return py::make_tuple(bytes, found);
}

// For each column, its last byte and its factor.
std::vector<std::pair<int, int>> Columns(const Array<uint8_t>& bits,
                                         bool plain) {
  std::vector<std::pair<int, int>> columns;
  for (const auto& each : TrellisColumns(bits.data(), bits.size(), plain))
    columns.emplace_back(each.last, each.factor);
  return columns;
}

std::optional<Array<int16_t>> Pilots(const Array<uint64_t>& hashes) {
  Array<int16_t> pilots(OddPilotsFor(hashes.size()));
  bool found;
  {
    const py::gil_scoped_release unlocked;
    found = FindPilots(hashes.data(), hashes.size(), pilots.mutable_data());
  }
  return found ? std::optional(pilots) : std::nullopt;
}

}  // namespace

void BindLearnedCodes(py::module_& module) {
  module.def("encode_words", Words);
  module.def("encode_sums", Sums);
  module.def("encode_trellis", Trellis);
  module.def("trellis_columns", Columns);
  module.def("find_pilots", Pilots);
  module.attr("KEY_FACTOR") = kKeyFactor;
  module.attr("KEY_MODULUS") = kKeyModulus;
  module.attr("PILOT_STEP") = kPilotStep;
  module.attr("PILOT_START") = kPilotStart;
  module.attr("PLACES_PER_WORD") = kPlacesPerWord;
  module.attr("MAX_LEVELS") = kMaxLevels;
  module.attr("MIN_CODE_BITS") = kMinCodeBits;
  module.attr("MAX_CODE_BITS") = kMaxCodeBits;
  module.attr("MAX_CODEBOOK_ROWS") = kMaxCodebookRows;
  module.attr("MAX_VALUE_BITS") = kMaxValueBits;
}

}  // namespace bhe
