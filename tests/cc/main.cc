#include <cstdio>

#include "cc/core/base/simd.h"
#include "tests/cc/check.h"

int main() {
  std::printf("instruction sets:");
  for (const bhe::Isa isa : bhe::SupportedIsas()) {
    std::printf(" %s", bhe::IsaName(isa));
  }
  std::printf("\n");

  std::setvbuf(stdout, nullptr, _IONBF, 0);  // A crash shows where it came.
  int failures = 0;
  for (const auto& [name, run] : bhe::testing::tests) {
    try {
      run();
      std::printf("ok      %s\n", name);
    } catch (const std::exception& error) {
      std::printf("FAILED  %s: %s\n", name, error.what());
      ++failures;
    }
  }
  return failures > 0 || bhe::testing::tests.empty();
}
