#include "cc/core/base/errors.h"

#include <cstdio>

namespace bhe {

std::string MessagePiece::Text() const {
  if (kind_ == Kind::kText) return std::string(text_);
  if (kind_ == Kind::kUnsigned) return std::to_string(integer_);
  if (kind_ == Kind::kSigned)
    return std::to_string(static_cast<int64_t>(integer_));
  char digits[32];
  std::snprintf(digits, sizeof(digits), "%g", float_);
  return digits;
}

std::string JoinMessage(std::initializer_list<MessagePiece> pieces) {
  std::string message;
  for (const MessagePiece& piece : pieces) message += piece.Text();
  return message;
}

void RefuseWith(std::initializer_list<MessagePiece> pieces) {
  throw std::invalid_argument(JoinMessage(pieces));
}

}  // namespace bhe
