// Reads and checks the attributes of a table's ops.
#ifndef BHE_OPS_TABLE_ATTRS_H_
#define BHE_OPS_TABLE_ATTRS_H_

#include <memory>
#include <string>
#include <vector>

#include "cc/core/blocks/explicit_policy.h"
#include "cc/core/blocks/frequency_policy.h"
#include "cc/core/budget/budget_policy.h"
#include "cc/ops/attrs.h"

namespace bhe {

// TensorFlow's float attributes have 32 bits, so these come as a tensor of
// doubles, in this order.
enum TableRates { kBeta, kP, kMinFrequency, kL2regTheta, kNumRates };

// What the attributes of BheTable say.
struct TableAttrs {
  // The whole options, with the policy that the attributes choose. It reads
  // only the rates that this policy has.
  TableOptions With(const double* rates) const {
    TableOptions options = table;
    if (memory != EvictionOptions::kNever) {
      options.policy = std::make_shared<BudgetOptions>(memory);
      return options;
    }
    std::shared_ptr<BlockOptions> policy = std::make_shared<ExplicitOptions>();
    if (rule != PolicyRule::kNone) {
      policy = std::make_shared<FrequencyOptions>(
          FrequencySettings{rule, rates[kBeta], rates[kP], update_every,
                            rates[kMinFrequency], min_blocks});
    }
    policy->eviction = eviction;
    policy->eviction.l2reg_theta = rates[kL2regTheta];
    options.policy = std::move(policy);
    return options;
  }

  TableOptions table;  // Without its policy.
  PolicyRule rule = PolicyRule::kNone;
  int64_t update_every = 0;
  int64_t min_blocks = 0;
  EvictionOptions eviction;
  int64_t memory = 0;
};

// The policy's own settings are checked once its rates are known.
template <typename Context>
absl::Status ReadTableAttrs(Context* c, TableAttrs* attrs) {
  return Guarded([&] {
    TableOptions& table = attrs->table;
    table.block_dim = Attr<int64_t>(c, "block_dim");
    table.num_blocks = Attr<int64_t>(c, "num_blocks");
    table.value_type = ParseValueType(Attr<std::string>(c, "value_dtype"));
    table.num_shards = Attr<int64_t>(c, "num_shards");
    table.part = {Attr<int64_t>(c, "part"), Attr<int64_t>(c, "num_parts")};
    table.num_features = Attr<int64_t>(c, "num_features");
    const auto names = Attr<std::vector<std::string>>(c, "feature_names");
    const auto spaces = Attr<std::vector<std::string>>(c, "feature_spaces");
    if (names.size() != spaces.size())
      Refuse("feature_spaces must have one entry for each of feature_names");
    for (size_t i = 0; i < names.size(); ++i)
      table.features[names[i]] = spaces[i];
    table.CheckShape();
    attrs->rule = ParsePolicyRule(Attr<std::string>(c, "policy_rule"));
    attrs->update_every = Attr<int64_t>(c, "update_every");
    attrs->min_blocks = Attr<int64_t>(c, "min_blocks");
    attrs->eviction = {Attr<int64_t>(c, "max_keys"),
                       Attr<int64_t>(c, "steps_to_live"),
                       Attr<int64_t>(c, "steps_to_live_l2reg")};
    attrs->memory = Attr<int64_t>(c, "memory");
    const bool has_rule = attrs->rule != PolicyRule::kNone;
    const bool has_budget = attrs->memory != EvictionOptions::kNever;
    if (has_budget && (has_rule || attrs->eviction.any()))
      Refuse("a table with a budget has no other policy or limit");
    // Under a budget every key reads its one block, and graphs may say so.
    if (!has_rule && attrs->min_blocks != 0 && attrs->min_blocks != has_budget)
      Refuse("min_blocks = ", attrs->min_blocks, " needs a policy_rule");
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
