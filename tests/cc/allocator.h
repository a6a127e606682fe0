// Makes this thread run out of memory, on the heap and in mapped arrays alike.
#ifndef BHE_TESTS_CC_ALLOCATOR_H_
#define BHE_TESTS_CC_ALLOCATOR_H_

#include <cstdint>
#include <new>

namespace bhe::testing {

// What may still be allocated. Freeing gives nothing back.
struct Allowance {
  int64_t allocations = INT64_MAX;
  int64_t bytes = INT64_MAX;
};

void SetAllowance(Allowance allowance);

// Whether `body` ran out of memory.
template <typename Body>
bool RunsOut(Allowance allowance, const Body& body) {
  struct Restore {
    ~Restore() { SetAllowance({}); }
  } restore;
  SetAllowance(allowance);
  try {
    body();
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_ALLOCATOR_H_
