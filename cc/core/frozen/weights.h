// The weights of a frozen layer, by name, and its sizes. Both come from a file,
// so a reader takes nothing from them unchecked.
#ifndef BHE_CORE_FROZEN_WEIGHTS_H_
#define BHE_CORE_FROZEN_WEIGHTS_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace bhe {

// Views of arrays that the caller owns.
class FrozenWeights {
 public:
  FrozenWeights(const int64_t* sizes, int64_t num_sizes)
      : sizes_(sizes), num_sizes_(num_sizes) {}

  void Add(std::string_view name, const void* data, int64_t count,
           int64_t value_bytes) {
    arrays_.push_back({name, data, count, value_bytes});
  }

  // Of the values of a weight; 0 if there is no such weight.
  int64_t Count(std::string_view name) const;

  // Throws unless the weight has exactly `count` values of that size. One of no
  // values may be missing.
  const void* Get(std::string_view name, int64_t count,
                  int64_t value_bytes) const;
  template <typename T>
  const T* Get(std::string_view name, int64_t count) const {
    return static_cast<const T*>(Get(name, count, sizeof(T)));
  }

  int64_t num_sizes() const { return num_sizes_; }
  // Throws unless sizes[position] lies from `lowest` to `highest`.
  int64_t Size(int64_t position, int64_t lowest = 0,
               int64_t highest = INT32_MAX) const;

 private:
  struct Array {
    std::string_view name;
    const void* data;
    int64_t count, value_bytes;
  };
  Array Find(std::string_view name) const;

  const int64_t* sizes_;
  int64_t num_sizes_;
  std::vector<Array> arrays_;
};

// The end of each complaint about weights.
inline constexpr const char* kDamaged =
    "; the model's file is damaged, so freeze the original again";

}  // namespace bhe

#endif  // BHE_CORE_FROZEN_WEIGHTS_H_
