// The base of every CPU kernel: lends TensorFlow's thread pool to the core, and
// turns what the core throws into a status.
#ifndef BHE_KERNELS_CPU_CORE_KERNEL_H_
#define BHE_KERNELS_CPU_CORE_KERNEL_H_

#include <algorithm>
#include <functional>
#include <utility>

#include "cc/core/base/executor.h"
#include "cc/core/hashed/codes.h"
#include "cc/ops/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/work_sharder.h"

namespace bhe {

inline Executor ExecutorOf(tensorflow::OpKernelContext* context) {
  const auto* pool = context->device()->tensorflow_cpu_worker_threads();
  // tf.data lowers the second limit inside its own parallel loops.
  const int threads =
      std::min(pool->num_threads, tensorflow::GetPerThreadMaxParallelism());
  return Executor(ActiveIsa(), threads, [pool](std::function<void()> helper) {
    pool->workers->Schedule(std::move(helper));
  });
}

class CoreKernel : public tensorflow::OpKernel {
 public:
  using Place = Executor;
  using KeyView = Keys;
  using OpKernel::OpKernel;

  void Compute(tensorflow::OpKernelContext* context) final {
    context->SetStatus(
        Guarded([&] { return Run(context, ExecutorOf(context)); }));
  }

 private:
  virtual absl::Status Run(tensorflow::OpKernelContext* context,
                           const Executor& executor) = 0;
};

#define BHE_REGISTER_CPU(name, ...)                                  \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_CPU), \
                          __VA_ARGS__)

}  // namespace bhe

#endif  // BHE_KERNELS_CPU_CORE_KERNEL_H_
