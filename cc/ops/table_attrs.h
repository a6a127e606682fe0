// Reads and checks the attributes of the dynamic table's ops.
#ifndef BHE_OPS_TABLE_ATTRS_H_
#define BHE_OPS_TABLE_ATTRS_H_

#include <string>

#include "cc/core/table_options.h"
#include "cc/ops/attrs.h"

namespace bhe {

// TensorFlow's float attributes have 32 bits, so these come as a tensor of
// doubles, in this order.
enum TableRates { kBeta, kP, kMinFrequency, kL2regTheta, kNumRates };

template <typename Context>
absl::Status ReadTableOptions(Context* c, TableOptions* options) {
  return Guarded([&] {
    options->block_dim = Attr<int64_t>(c, "block_dim");
    options->num_blocks = Attr<int64_t>(c, "num_blocks");
    options->value_type = ParseValueType(Attr<std::string>(c, "value_dtype"));
    options->num_shards = Attr<int64_t>(c, "num_shards");
    options->policy.rule = ParsePolicyRule(Attr<std::string>(c, "policy_rule"));
    options->policy.update_every = Attr<int64_t>(c, "update_every");
    options->policy.min_blocks = Attr<int64_t>(c, "min_blocks");
    options->steps_to_live = Attr<int64_t>(c, "steps_to_live");
    options->steps_to_live_l2reg = Attr<int64_t>(c, "steps_to_live_l2reg");
    options->max_keys = Attr<int64_t>(c, "max_keys");
    options->part = {Attr<int64_t>(c, "part"), Attr<int64_t>(c, "num_parts")};
    options->memory = Attr<int64_t>(c, "memory");
    options->Check();
    return absl::OkStatus();
  });
}

struct TableLookupAttrs : BatchAttrs {
  Combiner combiner = Combiner::kNone;
  int blocknums = kAbsent;
};

template <typename Context>
absl::Status ReadTableLookupAttrs(Context* c, TableLookupAttrs* attrs) {
  return Guarded([&] {
    auto inputs = ReadPooling(c, &attrs->combiner, attrs);
    attrs->mask_key = inputs.Next("has_mask_key");
    attrs->blocknums = inputs.Next("has_blocknums");
    return absl::OkStatus();
  });
}

// A gather does not pool.
template <typename Context>
absl::Status ReadGatherAttrs(Context* c, TableLookupAttrs* attrs) {
  return Guarded([&] {
    OptionalInputs<Context> inputs{c, 2};
    attrs->mask_key = inputs.Next("has_mask_key");
    attrs->blocknums = inputs.Next("has_blocknums");
    return absl::OkStatus();
  });
}

}  // namespace bhe

#endif  // BHE_OPS_TABLE_ATTRS_H_
