// The little that the core's tests need, so that they build with a compiler
// alone, also for another processor.
#ifndef BHE_TESTS_CC_CHECK_H_
#define BHE_TESTS_CC_CHECK_H_

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace bhe::testing {

inline std::vector<std::pair<const char*, void (*)()>> tests;

// What `body` refuses with, or nothing.
template <typename Body>
std::string Refusal(const Body& body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

}  // namespace bhe::testing

#define TEST(name)                                            \
  void name();                                                \
  [[maybe_unused]] const auto name##_entry =                  \
      ::bhe::testing::tests.emplace_back(#name, name).second; \
  void name()

#define CHECK(...)                                                          \
  ((__VA_ARGS__)                                                            \
       ? void()                                                             \
       : throw std::runtime_error(__FILE__ ":" + std::to_string(__LINE__) + \
                                  ": " #__VA_ARGS__))

#define CHECK_REFUSES(text, ...)                                    \
  CHECK(::bhe::testing::Refusal([&] { __VA_ARGS__; }).find(text) != \
        std::string::npos)

#endif  // BHE_TESTS_CC_CHECK_H_
