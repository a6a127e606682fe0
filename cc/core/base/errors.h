// The core reports bad arguments by throwing std::invalid_argument. The
// kernels turn that into a Status, and pybind11 into a ValueError.
#ifndef BHE_CORE_BASE_ERRORS_H_
#define BHE_CORE_BASE_ERRORS_H_

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace bhe {

// Text or a number, as one piece of a message. The pieces are joined out of
// line, which keeps the many places that can refuse quick to compile.
class MessagePiece {
 public:
  template <typename T>
  MessagePiece(const T& piece) {
    if constexpr (std::is_floating_point_v<T>) {
      kind_ = Kind::kFloat;
      float_ = piece;
    } else if constexpr (std::is_integral_v<T>) {
      kind_ = std::is_signed_v<T> ? Kind::kSigned : Kind::kUnsigned;
      integer_ = static_cast<uint64_t>(piece);
    } else {
      text_ = piece;
    }
  }
  std::string Text() const;

 private:
  enum class Kind { kText, kSigned, kUnsigned, kFloat };
  Kind kind_ = Kind::kText;
  std::string_view text_;
  uint64_t integer_ = 0;
  double float_ = 0;
};

std::string JoinMessage(std::initializer_list<MessagePiece> pieces);
[[noreturn]] void RefuseWith(std::initializer_list<MessagePiece> pieces);

template <typename... Pieces>
std::string Concat(const Pieces&... pieces) {
  return JoinMessage({pieces...});
}

template <typename... Pieces>
[[noreturn]] void Refuse(const Pieces&... pieces) {
  RefuseWith({pieces...});
}

}  // namespace bhe

#endif  // BHE_CORE_BASE_ERRORS_H_
