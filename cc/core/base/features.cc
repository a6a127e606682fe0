#include "cc/core/base/features.h"

#include <algorithm>

namespace bhe {
namespace {

std::string Quoted(const std::string& name) { return '"' + name + '"'; }

// A space of `some` that `others` lacks, or null.
const std::string* SpaceOnlyIn(const FeatureSpaces& some,
                               const FeatureSpaces& others) {
  for (const auto& feature : some) {
    const auto same = [&](const auto& x) { return x.second == feature.second; };
    if (std::none_of(others.begin(), others.end(), same))
      return &feature.second;
  }
  return nullptr;
}

}  // namespace

std::string FeatureConflict(const FeatureSpaces& saved,
                            const FeatureSpaces& own) {
  if (saved.empty() && own.empty()) return "";
  if (saved.empty()) {
    return "it was trained without named features; make the layer like the "
           "saved one, or move its vectors with upsert()";
  }
  if (own.empty()) {
    return "it was trained with named features, such as " +
           Quoted(saved.begin()->first) + "; give the layer those features";
  }
  for (const auto& [name, space] : own) {
    if (const auto old = saved.find(name);
        old != saved.end() && old->second != space) {
      return "it was trained with the feature " + Quoted(name) +
             " in the space " + Quoted(old->second) + ", not in " +
             Quoted(space) + "; give the feature its old space";
    }
  }
  const std::string* const gone = SpaceOnlyIn(saved, own);
  const std::string* const added = SpaceOnlyIn(own, saved);
  if (gone == nullptr || added == nullptr) return "";
  return "it was trained with the space " + Quoted(*gone) +
         ", which the layer lacks, and without " + Quoted(*added) +
         ". If a feature has a new name, give it space=" + Quoted(*gone) +
         "; if not, list the old feature too, which calls need not bring";
}

}  // namespace bhe
