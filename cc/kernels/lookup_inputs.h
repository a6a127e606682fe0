// Checks the shapes that a lookup and its gradient take, on any device.
#ifndef BHE_KERNELS_LOOKUP_INPUTS_H_
#define BHE_KERNELS_LOOKUP_INPUTS_H_

#include "cc/core/hashed/lookup.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/ops/attrs.h"

namespace bhe {

// One run of a kernel. Making it reads no tensor that may be on a GPU.
template <typename T, typename KeyView = Keys>
struct LookupCall {
  LookupCall(OpKernelContext* context, const LookupAttrs& attrs)
      : plan(attrs.plan) {
    const Tensor& table = context->input(0);
    CheckShape(table.dims() == 2, "table", table, "be a matrix");
    inputs.matrix = table.flat<T>().data();
    inputs.matrix_rows = table.dim_size(0);
    inputs.width = table.dim_size(1);
    if (attrs.spans) {
      if (inputs.matrix_rows > kMaxRowReads) {
        Refuse("the batch reads ", inputs.matrix_rows, " blocks, but at most ",
               kMaxRowReads, " fit in one call; use smaller batches");
      }
      plan.scheme =
          RowScheme::OfSpans(plan.scheme.num_blocks(), inputs.matrix_rows);
    }

    output_shape = ReadBatch<T>(context, attrs, inputs);
    if (const Tensor* features = OptionalInput(context, attrs.features))
      ReadFeatures(*features, context->input(1), inputs.keys);

    CheckLookupSizes(plan.scheme, inputs.matrix_rows, inputs.width,
                     inputs.keys.count);
    int64_t output_dim;
    if (__builtin_mul_overflow(inputs.width, plan.segments(), &output_dim) ||
        !output_shape.AddDimWithStatus(output_dim).ok()) {
      Refuse("no tensor holds ", inputs.bags.count, " vectors of ",
             plan.segments(), " times ", inputs.width,
             " values; use smaller batches");
    }
  }

  // The last input of a gradient.
  const T* Upstream(OpKernelContext* context) const {
    const Tensor& upstream = context->input(context->num_inputs() - 1);
    CheckShape(upstream.shape() == output_shape, "upstream", upstream,
               "have the shape of the output, ", &output_shape);
    return upstream.flat<T>().data();
  }

  LookupPlan plan;
  LookupInputs<T, KeyView> inputs;
  TensorShape output_shape;
};

// A kernel that calls `kBody` with its checked inputs. `Base` has a `Place`,
// where the work runs, and a `KeyView`.
template <typename Base, typename T, auto kReadAttrs, auto kBody>
class LookupKernelOn : public Base {
 public:
  explicit LookupKernelOn(OpKernelConstruction* context) : Base(context) {
    OP_REQUIRES_OK(context, kReadAttrs(context, &attrs_));
  }

 private:
  absl::Status Run(OpKernelContext* context,
                   const typename Base::Place& place) override {
    return kBody(context, place,
                 LookupCall<T, typename Base::KeyView>(context, attrs_));
  }

  LookupAttrs attrs_;
};

inline constexpr auto kLookupAttrs = ReadLookupAttrs<OpKernelConstruction>;
inline constexpr auto kExpandAttrs = ReadExpandAttrs<OpKernelConstruction>;

}  // namespace bhe

#endif  // BHE_KERNELS_LOOKUP_INPUTS_H_
