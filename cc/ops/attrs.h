// Reads and checks op attributes. `Context` is a shape function's or a kernel
// constructor's, so that both refuse the same things in the same words.
#ifndef BHE_OPS_ATTRS_H_
#define BHE_OPS_ATTRS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "cc/core/base/errors.h"
#include "cc/core/hashed/binary_code.h"
#include "cc/core/hashed/lookup.h"
#include "cc/ops/status.h"

namespace bhe {

template <typename T, typename Context>
T Attr(Context* context, const char* name) {
  T value{};
  const absl::Status status = context->GetAttr(name, &value);
  if (!status.ok()) Refuse(status.message());
  return value;
}

template <typename Context>
absl::Status ReadBinaryCode(Context* c, BinaryCode* code) {
  return Guarded([&] {
    *code = BinaryCode(Attr<int64_t>(c, "length"), Attr<int64_t>(c, "t"),
                       Attr<std::string>(c, "strategy"));
    return absl::OkStatus();
  });
}

// The position of an optional input that was not given.
inline constexpr int kAbsent = -1;

// Finds the positions of an op's optional inputs, which are asked for in order.
template <typename Context>
struct OptionalInputs {
  // `name` is the attribute that counts the input's tensors.
  int Next(const char* name, bool allowed = true, const char* needs = "") {
    const auto count = Attr<int64_t>(context, name);
    if (count > 1) Refuse(name, " = ", count, "; pass one tensor or none");
    if (count == 1 && !allowed) Refuse(name, " = 1 needs ", needs);
    return count == 1 ? position++ : kAbsent;
  }

  Context* context;
  int position;
};

// What every lookup has: whether it pools, and the positions of these inputs.
struct BatchAttrs {
  bool pooled = false;
  int weights = kAbsent;
  int row_splits = kAbsent;
  int mask_key = kAbsent;
};

// Returns where the inputs go on after the weights and the splits.
template <typename Context>
OptionalInputs<Context> ReadPooling(Context* c, Combiner* combiner,
                                    BatchAttrs* attrs) {
  *combiner = ParseCombiner(Attr<std::string>(c, "combiner"));
  attrs->pooled = *combiner != Combiner::kNone;
  OptionalInputs<Context> inputs{c, 2};  // After the table and the keys.
  attrs->weights = inputs.Next("has_weights", attrs->pooled, "a combiner");
  attrs->row_splits =
      inputs.Next("has_row_splits", attrs->pooled, "a combiner");
  return inputs;
}

struct LookupAttrs : BatchAttrs {
  LookupPlan plan;
  int features = kAbsent;
  // If the keys are spans, the matrix has as many rows as it likes.
  bool spans = false;
};

// Sets the scheme and the fusion.
template <typename Context>
void ReadScheme(Context* c, LookupPlan* plan) {
  SchemeOptions options;
  options.scheme = Attr<std::string>(c, "scheme");
  options.seed = Attr<int64_t>(c, "seed");
  options.length = Attr<int64_t>(c, "length");
  options.t = Attr<int64_t>(c, "t");
  options.hashing = Attr<bool>(c, "hashing");
  options.shared_table = Attr<bool>(c, "shared_table");
  options.num_bins = Attr<int64_t>(c, "num_bins");
  options.num_hashes = Attr<int64_t>(c, "num_hashes");
  options.input_dim = Attr<int64_t>(c, "input_dim");
  options.num_remainders = Attr<int64_t>(c, "num_remainders");
  plan->scheme = RowScheme(options);
  plan->fusion = ParseFusion(Attr<std::string>(c, "fusion"));
}

template <typename Context>
absl::Status ReadLookupAttrs(Context* c, LookupAttrs* attrs) {
  return Guarded([&] {
    ReadScheme(c, &attrs->plan);
    auto inputs = ReadPooling(c, &attrs->plan.combiner, attrs);
    attrs->features = inputs.Next("has_features", attrs->plan.scheme.hashing(),
                                  "a scheme that hashes");
    attrs->mask_key = inputs.Next("has_mask_key");
    return absl::OkStatus();
  });
}

// Expanding is a lookup of spans, with its rows side by side.
template <typename Context>
absl::Status ReadExpandAttrs(Context* c, LookupAttrs* attrs) {
  return Guarded([&] {
    attrs->spans = true;
    attrs->plan.scheme = RowScheme::OfSpans(Attr<int64_t>(c, "num_blocks"), 0);
    attrs->plan.fusion = Fusion::kConcat;
    attrs->mask_key =
        ReadPooling(c, &attrs->plan.combiner, attrs).Next("has_mask_key");
    return absl::OkStatus();
  });
}

}  // namespace bhe

#endif  // BHE_OPS_ATTRS_H_
