#ifndef BHE_CORE_BASE_BIT_CAST_H_
#define BHE_CORE_BASE_BIT_CAST_H_

#include <cstring>

namespace bhe {

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_BIT_CAST_H_
