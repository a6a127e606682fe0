// The kernels of hashes and codes, on any device. The type of `Base::Place`
// chooses between the functions of cc/core and those of cc/cuda.
#ifndef BHE_KERNELS_HASH_KERNELS_H_
#define BHE_KERNELS_HASH_KERNELS_H_

#include "cc/core/base/hash.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/ops/attrs.h"

namespace bhe {

template <typename Base>
class HashIdsKernel : public Base {
 public:
  explicit HashIdsKernel(OpKernelConstruction* context) : Base(context) {
    OP_REQUIRES_OK(context, context->GetAttr("seed", &seed_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const typename Base::Place& place) override {
    const Tensor& keys = context->input(0);
    Tensor* hashes;
    TF_RETURN_IF_ERROR(context->allocate_output(0, keys.shape(), &hashes));
    HashKeys(place, keys.flat<int64_t>().data(), keys.NumElements(),
             Salt(seed_, 0, 0), hashes->flat<int64_t>().data());
    return absl::OkStatus();
  }

  int64_t seed_ = 0;
};

template <typename Base>
class BinaryCodeHashKernel : public Base {
 public:
  explicit BinaryCodeHashKernel(OpKernelConstruction* context) : Base(context) {
    OP_REQUIRES_OK(context, ReadBinaryCode(context, &code_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const typename Base::Place& place) override {
    const Tensor& hashes = context->input(0);
    tensorflow::TensorShape shape = hashes.shape();
    TF_RETURN_IF_ERROR(shape.AddDimWithStatus(code_.num_blocks()));
    Tensor* indices;
    TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &indices));
    ComputeCodes(place, code_, hashes.flat<int64_t>().data(),
                 hashes.NumElements(), indices->flat<int64_t>().data());
    return absl::OkStatus();
  }

  BinaryCode code_;
};

}  // namespace bhe

#endif  // BHE_KERNELS_HASH_KERNELS_H_
