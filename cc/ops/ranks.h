#ifndef BHE_OPS_RANKS_H_
#define BHE_OPS_RANKS_H_

#include "tensorflow/core/framework/shape_inference.h"

namespace bhe {

// A shape function for outputs of these ranks and unknown sizes.
template <int... kRanks>
absl::Status Ranks(tensorflow::shape_inference::InferenceContext* c) {
  int output = 0;
  (c->set_output(output++, c->UnknownShapeOfRank(kRanks)), ...);
  return absl::OkStatus();
}

}  // namespace bhe

#endif  // BHE_OPS_RANKS_H_
