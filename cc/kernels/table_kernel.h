// The dynamic table as a TensorFlow resource, and the base of its kernels.
#ifndef BHE_KERNELS_TABLE_KERNEL_H_
#define BHE_KERNELS_TABLE_KERNEL_H_

#include <memory>
#include <string>
#include <utility>

#include "cc/core/table.h"
#include "cc/core/table_lookup.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/core_kernel.h"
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
inline Table& WithoutBudget(TableResource& resource) {
  if (resource.table.options().has_budget()) {
    Refuse("\"", resource.table.name(),
           "\" has a budget, which alone decides what it stores");
  }
  return resource.table;
}

// Input 0 must be the handle of a `Resource`.
template <typename Resource>
class ResourceKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  absl::Status Run(OpKernelContext* context, const Executor& executor) final {
    const Tensor& handle = context->input(0);
    CheckShape(handle.dims() == 0, "the handle", handle, "be a scalar");
    tensorflow::core::RefCountPtr<Resource> resource;
    TF_RETURN_IF_ERROR(LookupResource(
        context, handle.scalar<tensorflow::ResourceHandle>()(), &resource));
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

inline void ReadBlocknums(const Tensor& blocknums, const Tensor& keys,
                          TableBatch& batch) {
  CheckShape(blocknums.dims() == 0 || blocknums.shape() == keys.shape(),
             "blocknums", blocknums,
             "be a scalar or have the shape of the IDs, ", &keys.shape());
  batch.blocknums = blocknums.flat<int64_t>().data();
  batch.blocknums_stride = blocknums.dims() > 0;
}

}  // namespace bhe

#endif  // BHE_KERNELS_TABLE_KERNEL_H_
