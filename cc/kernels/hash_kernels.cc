#include "cc/core/hash.h"
#include "cc/core/keys.h"
#include "cc/kernels/core_kernel.h"
#include "cc/ops/attrs.h"
#include "tensorflow/core/platform/fingerprint.h"

namespace bhe {
namespace {

using tensorflow::DEVICE_CPU;
using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;

class StringKeysKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  // The bytes of a long string lie elsewhere on the heap.
  static constexpr int64_t kPrefetchStrings = 8;
  static constexpr double kCostPerString = 6 * kCostPerRow;

  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const Tensor& input = context->input(0);
    Tensor* output;
    TF_RETURN_IF_ERROR(context->allocate_output(0, input.shape(), &output));
    const auto* ids = input.flat<tensorflow::tstring>().data();
    int64_t* keys = output->flat<int64_t>().data();
    executor.ForRanges(
        input.NumElements(), kCostPerString, [=](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            if (i + kPrefetchStrings < end) {
              __builtin_prefetch(ids[i + kPrefetchStrings].data());
            }
            keys[i] = tensorflow::Fingerprint64(ids[i]);
          }
        });
    return absl::OkStatus();
  }
};

class HashIdsKernel : public CoreKernel {
 public:
  explicit HashIdsKernel(OpKernelConstruction* context) : CoreKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("seed", &seed_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const Tensor& keys = context->input(0);
    Tensor* hashes;
    TF_RETURN_IF_ERROR(context->allocate_output(0, keys.shape(), &hashes));
    HashKeys(executor, keys.flat<int64_t>().data(), keys.NumElements(),
             Salt(seed_, 0, 0), hashes->flat<int64_t>().data());
    return absl::OkStatus();
  }

  int64_t seed_ = 0;
};

class BinaryCodeHashKernel : public CoreKernel {
 public:
  explicit BinaryCodeHashKernel(OpKernelConstruction* context)
      : CoreKernel(context) {
    OP_REQUIRES_OK(context, ReadBinaryCode(context, &code_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const Tensor& hashes = context->input(0);
    tensorflow::TensorShape shape = hashes.shape();
    TF_RETURN_IF_ERROR(shape.AddDimWithStatus(code_.num_blocks()));
    Tensor* indices;
    TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &indices));
    ComputeCodes(executor, code_, hashes.flat<int64_t>().data(),
                 hashes.NumElements(), indices->flat<int64_t>().data());
    return absl::OkStatus();
  }

  BinaryCode code_;
};

REGISTER_KERNEL_BUILDER(Name("BheStringKeys").Device(DEVICE_CPU),
                        StringKeysKernel);
REGISTER_KERNEL_BUILDER(Name("BheHashIds").Device(DEVICE_CPU), HashIdsKernel);
REGISTER_KERNEL_BUILDER(Name("BheBinaryCodeHash").Device(DEVICE_CPU),
                        BinaryCodeHashKernel);

}  // namespace
}  // namespace bhe
