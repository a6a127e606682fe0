// For tests with no GPU: while this lives, a kernel's inputs are copies in
// simulated device memory, so a kernel that reads one on the host crashes.
#ifndef BHE_KERNELS_GPU_SIMULATED_INPUTS_H_
#define BHE_KERNELS_GPU_SIMULATED_INPUTS_H_

#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "cc/cuda/simulated_memory.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace bhe {

class SimulatedInputs : private tensorflow::Allocator {
 public:
  explicit SimulatedInputs(tensorflow::OpKernelContext* context)
      : params_(context->params()) {
    for (const tensorflow::TensorValue& input : params_->inputs) {
      tensorflow::Allocator* const allocator = this;
      tensorflow::Tensor& copy =
          copies_.emplace_back(allocator, input->dtype(), input->shape());
      const cuda::SimulatedMemory::Access access;
      if (copy.TotalBytes() > 0)
        std::memcpy(copy.data(), input->data(), copy.TotalBytes());
      values_.emplace_back(&copy);
    }
    originals_ = std::exchange(params_->inputs, values_);
  }
  ~SimulatedInputs() override {
    params_->inputs = originals_;
    copies_.clear();
  }

 private:
  std::string Name() override { return "simulated GPU"; }
  void* AllocateRaw(size_t, size_t bytes) override {
    return memory_.emplace_back(bytes).data();
  }
  void DeallocateRaw(void*) override {}

  tensorflow::OpKernelContext::Params* params_;
  absl::Span<const tensorflow::TensorValue> originals_;
  std::deque<cuda::SimulatedMemory> memory_;
  std::deque<tensorflow::Tensor> copies_;
  std::vector<tensorflow::TensorValue> values_;
};

}  // namespace bhe

#endif  // BHE_KERNELS_GPU_SIMULATED_INPUTS_H_
