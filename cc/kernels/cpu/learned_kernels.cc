#include "cc/core/learned/row_costs.h"
#include "cc/core/learned/words.h"
#include "cc/kernels/batch_inputs.h"
#include "cc/kernels/cpu/core_kernel.h"

namespace bhe {
namespace {

// From inputs 0 to 2.
RowCosts ReadRowCosts(OpKernelContext* context) {
  const Tensor &points = context->input(0), &costs = context->input(2);
  CheckShape(points.dims() == 2, "points", points, "be a matrix");
  const int64_t count = points.dim_size(0), width = points.dim_size(1);
  CheckShape(costs.dims() == 3 && costs.dim_size(1) == width + 1, "costs",
             costs, "be [groups, width + 1, rows]");
  return RowCosts({count, width, points.flat<float>().data(),
                   DataOfShape<int32_t>("groups", context->input(1), {count})},
                  costs.flat<float>().data(), costs.dim_size(0),
                  costs.dim_size(2));
}

class CheapestRowsKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const RowCosts costs = ReadRowCosts(context);
    uint8_t* rows;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {costs.count()}, &rows));
    CheapestRows(executor, costs, rows);
    return absl::OkStatus();
  }
};

class EncodeWordsKernel : public CoreKernel {
 public:
  using CoreKernel::CoreKernel;

 private:
  absl::Status Run(OpKernelContext* context,
                   const Executor& executor) override {
    const RowCosts costs = ReadRowCosts(context);
    const TensorShape each{costs.count()};
    const WordReaders readers{
        DataOfShape<int64_t>("places", context->input(4), each),
        reinterpret_cast<const uint32_t*>(
            DataOfShape<int32_t>("salts", context->input(5), each)),
        DataOfShape<float>("weights", context->input(3), each)};
    const auto bits = *DataOfShape<int64_t>("code_bits", context->input(6), {});
    const auto size = *DataOfShape<int64_t>("num_words", context->input(7), {});
    if (size < 0 || size > INT32_MAX)
      Refuse("num_words = ", size, " is impossible; use 0 to ", INT32_MAX);
    int64_t* words;
    uint8_t* rows;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {size}, &words));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, each, &rows));
    EncodeWords(executor, costs, readers, bits, size,
                reinterpret_cast<uint64_t*>(words), rows);
    return absl::OkStatus();
  }
};

BHE_REGISTER_CPU("BheCheapestRows", CheapestRowsKernel);
BHE_REGISTER_CPU("BheEncodeWords", EncodeWordsKernel);

}  // namespace
}  // namespace bhe
