#include "cc/kernels/hash_kernels.h"

#include "cc/core/base/features.h"
#include "cc/core/hashed/codes.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/cpu/core_kernel.h"
#include "tensorflow/core/platform/fingerprint.h"

namespace bhe {
namespace {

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

class JoinKeysKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  absl::Status Run(OpKernelContext* context, const Executor&) override {
    const int count = context->num_inputs() - 3;
    const auto* origins =
        DataOfShape<int64_t>("origins", context->input(count), {count});
    const auto* masks =
        DataOfShape<bool>("masks", context->input(count + 1), {count});
    const auto* mask_keys =
        DataOfShape<int64_t>("mask_keys", context->input(count + 2), {count});
    int64_t size = 0, *joined;
    for (int f = 0; f < count; ++f) size += context->input(f).NumElements();
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {size}, &joined));
    for (int f = 0; f < count; ++f) {
      const auto keys = context->input(f).flat<int64_t>();
      joined = std::transform(
          keys.data(), keys.data() + keys.size(), joined,
          [origin = origins[f], masks = masks[f],
           mask = mask_keys[f]](int64_t key) {
            return masks && key == mask ? kMaskedKey : SpaceKey(key, origin);
          });
    }
    return absl::OkStatus();
  }
};

BHE_REGISTER_CPU("BheStringKeys", StringKeysKernel);
BHE_REGISTER_CPU("BheJoinKeys", JoinKeysKernel);
BHE_REGISTER_CPU("BheHashIds", HashIdsKernel<CoreKernel>);
BHE_REGISTER_CPU("BheBinaryCodeHash", BinaryCodeHashKernel<CoreKernel>);

}  // namespace
}  // namespace bhe
