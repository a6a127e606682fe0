// A table as a TensorFlow resource, and the base of its kernels.
#ifndef BHE_KERNELS_CPU_TABLE_KERNEL_H_
#define BHE_KERNELS_CPU_TABLE_KERNEL_H_

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "cc/core/blocks/block_policy.h"
#include "cc/core/table/table.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/cpu/core_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace bhe {

class TableResource : public tensorflow::ResourceBase {
 public:
  template <typename... Arguments>
  explicit TableResource(const Arguments&... arguments) : table(arguments...) {}
  std::string DebugString() const override { return table.name(); }

  Table table;
};

// For the ops that count a key's width in blocks.
inline Table& WithBlocks(TableResource& resource) {
  if (resource.table.options().policy_as<BlockOptions>() == nullptr) {
    Refuse("\"", resource.table.name(),
           "\" has a budget, which alone decides what it stores");
  }
  return resource.table;
}

template <typename Resource>
absl::Status FindResource(OpKernelContext* context, int input,
                          tensorflow::core::RefCountPtr<Resource>& resource) {
  const Tensor& handle = context->input(input);
  CheckShape(handle.dims() == 0, "the handle", handle, "be a scalar");
  return LookupResource(context, handle.scalar<tensorflow::ResourceHandle>()(),
                        &resource);
}

// Input 0 must be the handle of a `Resource`.
template <typename Resource>
class ResourceKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  absl::Status Run(OpKernelContext* context, const Executor& executor) final {
    tensorflow::core::RefCountPtr<Resource> resource;
    TF_RETURN_IF_ERROR(FindResource(context, 0, resource));
    return RunOn(*resource, context, executor);
  }

  virtual absl::Status RunOn(Resource& resource, OpKernelContext* context,
                             const Executor& executor) = 0;
};

using TableKernel = ResourceKernel<TableResource>;

// A kernel that needs no attribute.
template <typename Resource, absl::Status (*kBody)(Resource&, OpKernelContext*)>
class FunctionKernel : public ResourceKernel<Resource> {
 public:
  using ResourceKernel<Resource>::ResourceKernel;

 private:
  absl::Status RunOn(Resource& resource, OpKernelContext* context,
                     const Executor&) override {
    return kBody(resource, context);
  }
};

// Makes output 0 the only owner of a new resource.
template <typename Resource>
absl::Status OutputOwningHandle(OpKernelContext* context, Resource* resource) {
  auto owner = tensorflow::ResourceHandle::MakeRefCountingHandle(
      resource, context->device()->name());
  tensorflow::ResourceHandle* handle;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &handle));
  *handle = std::move(owner);
  return absl::OkStatus();
}

// Makes a scalar output of each value, from output `index` on.
inline absl::Status OutputScalars(OpKernelContext* context, int index,
                                  std::initializer_list<int64_t> values) {
  for (const int64_t value : values) {
    int64_t* output;
    TF_RETURN_IF_ERROR(AllocateOutput(context, index++, {}, &output));
    *output = value;
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status OutputCopy(OpKernelContext* context, int index,
                        const TensorShape& shape, const T* values) {
  T* output;
  TF_RETURN_IF_ERROR(AllocateOutput(context, index, shape, &output));
  std::copy_n(values, shape.num_elements(), output);
  return absl::OkStatus();
}

template <typename T>
absl::Status OutputVector(OpKernelContext* context, int index,
                          const std::vector<T>& values) {
  return OutputCopy(context, index, {static_cast<int64_t>(values.size())},
                    values.data());
}

inline void ReadBlocknums(const Tensor& blocknums, const Tensor& keys,
                          TableBatch& batch) {
  CheckShape(blocknums.dims() == 0 || blocknums.shape() == keys.shape(),
             "blocknums", blocknums,
             "be a scalar or have the shape of the IDs, ", &keys.shape());
  batch.blocknums = blocknums.flat<int64_t>().data();
  batch.blocknums_stride = blocknums.dims() > 0;
}

// The anchor is the last input.
inline void CheckAnchor(const Table& table, OpKernelContext* context) {
  const auto anchor = context->input(context->num_inputs() - 1).flat<float>();
  if (std::count(anchor.data(), anchor.data() + anchor.size(), 0.f) !=
      anchor.size()) {
    Refuse("\"", table.name(),
           "\" is not being trained, as its anchor was changed like an "
           "ordinary variable. Apply a Keras 3 optimizer to its "
           "trainable_variables, or wrap any other in bhe.legacy_optimizer. A "
           "table that was loaded from a SavedModel cannot be trained");
  }
}

// From the keys, blocks, counts and values at inputs 1 to 4.
inline SparseGradient ReadPacked(const Table& table, OpKernelContext* context,
                                 const Executor& executor) {
  const int64_t block_dim = table.options().block_dim;
  TableBatch distinct;
  const TensorShape shape = ReadBatch<float>(context, {}, distinct);
  distinct.blocknums = DataOfShape<int64_t>("blocks", context->input(2), shape);
  CheckBatch(distinct, table.options().num_blocks, table.name());
  const auto* counts = DataOfShape<float>("counts", context->input(3), shape);
  CheckCounts(counts, distinct.keys.count);
  const int64_t rows = std::accumulate(
      distinct.blocknums, distinct.blocknums + distinct.keys.count, int64_t{0});
  const auto* upstream =
      DataOfShape<float>("upstream", context->input(4), {rows, block_dim});
  return GradientOfGather(executor, block_dim, distinct, counts, upstream);
}

}  // namespace bhe

#endif  // BHE_KERNELS_CPU_TABLE_KERNEL_H_
