// The base of every GPU kernel: lends TensorFlow's stream and allocator to
// cc/cuda, and turns what that throws into a status.
//
// With BHE_SIMULATED_GPU, and cc/cuda on its simulated grid, these kernels take
// the place of the CPU's, so that the Python tests reach them with no GPU.
// Their inputs are then in simulated memory, which the host cannot read.
#ifndef BHE_KERNELS_GPU_GPU_KERNEL_H_
#define BHE_KERNELS_GPU_GPU_KERNEL_H_

#include <cstdint>
#include <new>
#include <vector>

#include "cc/cuda/keys.h"
#include "cc/cuda/stream.h"
#include "cc/ops/status.h"
#include "tensorflow/core/framework/op_kernel.h"

#ifdef BHE_SIMULATED_GPU
#include "cc/kernels/gpu/simulated_inputs.h"
#define BHE_ON_GPU(name) Name(name).Device(tensorflow::DEVICE_CPU).Priority(1)
#else
#include "xla/stream_executor/stream.h"
#define BHE_ON_GPU(name) Name(name).Device(tensorflow::DEVICE_GPU)
#endif

namespace bhe {

class GpuKernel : public tensorflow::OpKernel {
 public:
  using Place = cuda::Stream;
  using KeyView = cuda::Keys;
  using OpKernel::OpKernel;

  void Compute(tensorflow::OpKernelContext* context) final {
    // These are freed before the GPU is done. That is safe, since TensorFlow
    // lends the memory again only to work that the stream runs later.
    std::vector<tensorflow::Tensor> scratch;
    const auto allocate = [&](int64_t bytes) -> void* {
      tensorflow::Tensor& tensor = scratch.emplace_back();
      if (!context->allocate_temp(tensorflow::DT_UINT8, {bytes}, &tensor)
               .ok()) {
        throw std::bad_alloc();
      }
      return tensor.data();
    };
#ifdef BHE_SIMULATED_GPU
    void* const handle = nullptr;
    const SimulatedInputs inputs(context);
#else
    void* const handle = context->op_device_context()
                             ->stream()
                             ->platform_specific_handle()
                             .stream;
#endif
    context->SetStatus(
        Guarded([&] { return Run(context, cuda::Stream(handle, allocate)); }));
  }

 private:
  virtual absl::Status Run(tensorflow::OpKernelContext* context,
                           const cuda::Stream& stream) = 0;
};

}  // namespace bhe

#endif  // BHE_KERNELS_GPU_GPU_KERNEL_H_
