// The core reports bad arguments by throwing std::invalid_argument. The
// kernels turn that into a Status, and pybind11 into a ValueError.
#ifndef BHE_CORE_ERRORS_H_
#define BHE_CORE_ERRORS_H_

#include <cstdio>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace bhe {

// Joins text and numbers.
template <typename... Parts>
std::string Concat(const Parts&... parts) {
  const auto text = [](const auto& part) {
    if constexpr (std::is_integral_v<std::decay_t<decltype(part)>>) {
      return std::to_string(part);
    } else if constexpr (std::is_floating_point_v<
                             std::decay_t<decltype(part)>>) {
      char digits[32];
      std::snprintf(digits, sizeof(digits), "%g", part);
      return std::string(digits);
    } else {
      return std::string(part);
    }
  };
  return (text(parts) + ...);
}

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(Concat(parts...));
}

}  // namespace bhe

#endif  // BHE_CORE_ERRORS_H_
