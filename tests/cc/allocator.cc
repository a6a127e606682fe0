#include "tests/cc/allocator.h"

#include <cstdlib>

#include "cc/core/base/mapped_array.h"

namespace bhe::testing {
namespace {

thread_local Allowance left;

void Charge(size_t bytes) {
  if (left.allocations == 0 || bytes > static_cast<size_t>(left.bytes))
    throw std::bad_alloc();
  --left.allocations;
  left.bytes -= bytes;
}

[[maybe_unused]] const bool hooked = (Mapping::before_growth = Charge, true);

}  // namespace

void SetAllowance(Allowance allowance) { left = allowance; }

}  // namespace bhe::testing

void* operator new(size_t bytes) {
  bhe::testing::Charge(bytes);
  if (void* const memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
