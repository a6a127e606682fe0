#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

int main() {
  const bool has_op = tensorflow::OpRegistry::Global()->LookUp("BheLookup");
  const int kernels =
      tensorflow::GetRegisteredKernelsForOp("BheLookup").kernel_size();
  return has_op && kernels > 0 ? 0 : 1;
}
