#ifndef BHE_OPS_FROZEN_ATTRS_H_
#define BHE_OPS_FROZEN_ATTRS_H_

#include <string>
#include <vector>

#include "cc/core/frozen/reader.h"
#include "cc/ops/attrs.h"

namespace bhe {

struct FrozenAttrs : BatchAttrs {
  enum class Kind { kHashed, kTable, kAdaptive, kLearned, kCodes };

  Kind kind = Kind::kTable;
  Storage storage = Storage::kFloat32;
  int64_t width = 0;
  std::string label;
  std::vector<std::string> names;
  LookupPlan plan;  // But for its combiner, only of a hashed layer.
  int features = kAbsent;
  int blocknums = kAbsent;
  int first_part = 0;
};

template <typename Context>
absl::Status ReadFrozenAttrs(Context* c, FrozenAttrs* attrs) {
  return Guarded([&] {
    using Kind = FrozenAttrs::Kind;
    const auto kind = Attr<std::string>(c, "kind");
    attrs->kind = kind == "hashed"     ? Kind::kHashed
                  : kind == "adaptive" ? Kind::kAdaptive
                  : kind == "learned"  ? Kind::kLearned
                  : kind == "codes"    ? Kind::kCodes
                                       : Kind::kTable;
    attrs->storage = ParseStorage(Attr<std::string>(c, "storage"));
    attrs->width = Attr<int64_t>(c, "width");
    attrs->label = Attr<std::string>(c, "label");
    attrs->names = Attr<std::vector<std::string>>(c, "names");
    const bool hashed = attrs->kind == Kind::kHashed;
    if (hashed) ReadScheme(c, &attrs->plan);

    auto inputs = ReadPooling(c, &attrs->plan.combiner, attrs);
    attrs->features = inputs.Next(
        "has_features",
        (hashed && attrs->plan.scheme.hashing()) || attrs->kind == Kind::kCodes,
        "a scheme that hashes");
    attrs->blocknums =
        inputs.Next("has_blocknums", attrs->kind == Kind::kTable, "a table");
    attrs->mask_key = inputs.Next("has_mask_key");
    attrs->first_part = inputs.position;
    const int64_t parts = c->num_inputs() - attrs->first_part;
    if (parts != static_cast<int64_t>(attrs->names.size()))
      Refuse("there are ", parts, " parts but ", attrs->names.size(), " names");
    return absl::OkStatus();
  });
}

}  // namespace bhe

#endif  // BHE_OPS_FROZEN_ATTRS_H_
