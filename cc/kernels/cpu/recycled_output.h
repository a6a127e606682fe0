// Outputs in recycled memory. cc/core/base/recycler.h says why.
#ifndef BHE_KERNELS_CPU_RECYCLED_OUTPUT_H_
#define BHE_KERNELS_CPU_RECYCLED_OUTPUT_H_

#include <new>
#include <string>

#include "cc/core/base/recycler.h"
#include "cc/kernels/batch_inputs.h"

namespace bhe {

class RecyclingAllocator : public tensorflow::Allocator {
 public:
  std::string Name() override { return "bhe_recycler"; }
  void* AllocateRaw(size_t, size_t bytes) override {
    try {
      return TakeRecycled(bytes);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }
  void DeallocateRaw(void* memory) override { Recycle(memory); }
};

// As AllocateOutput. An output that needs special memory, as for a copy to a
// GPU, gets TensorFlow's own.
template <typename T>
absl::Status AllocateRecycledOutput(OpKernelContext* context, int index,
                                    const TensorShape& shape, T** data) {
  static_assert(tensorflow::Allocator::kAllocatorAlignment <= 64);
  const tensorflow::AllocatorAttributes needs =
      context->output_alloc_attr(index);
  if (!IsRecycled(shape.num_elements() * sizeof(T)) ||
      shape.num_elements() > int64_t{kMostKeptBytes} ||
      needs.gpu_compatible() || needs.nic_compatible() || needs.scope_id > 0)
    return AllocateOutput(context, index, shape, data);
  // Never freed, since tensors may outlive statics.
  static auto* const allocator = new RecyclingAllocator;
  Tensor tensor(allocator, tensorflow::DataTypeToEnum<T>::value, shape);
  if (!tensor.IsInitialized()) throw std::bad_alloc();
  *data = tensor.flat<T>().data();
  context->set_output(index, std::move(tensor));
  return absl::OkStatus();
}

}  // namespace bhe

#endif  // BHE_KERNELS_CPU_RECYCLED_OUTPUT_H_
