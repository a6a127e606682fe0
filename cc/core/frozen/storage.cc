#include "cc/core/frozen/storage.h"

#include "cc/core/base/errors.h"

namespace bhe {

Storage ParseStorage(std::string_view name) {
  int number = 0;
  for (const char* known :
       {"float32", "float16", "bfloat16", "int8", "uint8", "uint4"}) {
    if (name == known) return static_cast<Storage>(number);
    ++number;
  }
  Refuse("storage = \"", name,
         "\" is unknown; use float32, float16, bfloat16, int8, uint8 or uint4");
}

StoredMatrix::StoredMatrix(const FrozenWeights& weights,
                           std::string_view prefix, Storage storage,
                           int64_t rows, int64_t width, int64_t groups)
    : row_bytes(width * SizeOf(storage)) {
  if (storage > Storage::kInt8)
    Refuse("only an adaptive layer is stored in unsigned integers");
  int64_t count;
  if (__builtin_mul_overflow(rows, width, &count))
    Refuse("no weight holds ", rows, " rows of ", width, " values");
  const std::string name(prefix);
  data = static_cast<const char*>(
      weights.Get(name + "values", count, SizeOf(storage)));
  if (storage == Storage::kInt8)
    steps = weights.Get<uint16_t>(name + "scales", groups);
}

}  // namespace bhe
