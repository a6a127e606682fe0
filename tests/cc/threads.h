#ifndef BHE_TESTS_CC_THREADS_H_
#define BHE_TESTS_CC_THREADS_H_

#include <future>
#include <memory>
#include <vector>

#include "cc/core/base/executor.h"

namespace bhe::testing {

// An executor for one thread's use. Its helpers are joined when it goes.
inline Executor WithThreads(Isa isa, int threads) {
  const auto helpers = std::make_shared<std::vector<std::future<void>>>();
  return Executor(isa, threads, [helpers](auto helper) {
    helpers->push_back(std::async(std::launch::async, helper));
  });
}

}  // namespace bhe::testing

#endif  // BHE_TESTS_CC_THREADS_H_
