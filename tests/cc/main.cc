// Runs all tests or, given a word, those that have it in their name.
#include <cstdio>
#include <cstring>

#include "cc/core/base/simd.h"
#include "tests/cc/check.h"

int main(int argc, char** argv) {
  std::printf("instruction sets:");
  for (const bhe::Isa isa : bhe::SupportedIsas()) {
    std::printf(" %s", bhe::IsaName(isa));
  }
  std::printf("\n");

  std::setvbuf(stdout, nullptr, _IONBF, 0);  // A crash shows where it came.
  int failures = 0, ran = 0;
  for (const auto& [name, run] : bhe::testing::tests) {
    if (argc > 1 && std::strstr(name, argv[1]) == nullptr) continue;
    ++ran;
    try {
      run();
      std::printf("ok      %s\n", name);
    } catch (const std::exception& error) {
      std::printf("FAILED  %s: %s\n", name, error.what());
      ++failures;
    }
  }
  return failures > 0 || ran == 0;
}
