#include "cc/core/frozen/weights.h"

#include "cc/core/base/errors.h"

namespace bhe {

FrozenWeights::Array FrozenWeights::Find(std::string_view name) const {
  for (const Array& array : arrays_) {
    if (array.name == name) return array;
  }
  return {name, nullptr, 0, 0};
}

int64_t FrozenWeights::Count(std::string_view name) const {
  return Find(name).count;
}

const void* FrozenWeights::Get(std::string_view name, int64_t count,
                               int64_t value_bytes) const {
  const Array array = Find(name);
  if (array.count != count || (count > 0 && array.value_bytes != value_bytes)) {
    Refuse("the weight \"", name, "\" has ", array.count, " values of ",
           array.value_bytes, " bytes, but needs ", count, " of ", value_bytes,
           kDamaged);
  }
  return array.data;
}

int64_t FrozenWeights::Size(int64_t position, int64_t lowest,
                            int64_t highest) const {
  if (position >= num_sizes_)
    Refuse("there are only ", num_sizes_, " sizes", kDamaged);
  if (sizes_[position] < lowest || sizes_[position] > highest) {
    Refuse("sizes[", position, "] = ", sizes_[position], ", but must be from ",
           lowest, " to ", highest, kDamaged);
  }
  return sizes_[position];
}

}  // namespace bhe
