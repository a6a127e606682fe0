// Named features, as far as the files of trained weights need to know of them.
#ifndef BHE_CORE_BASE_FEATURES_H_
#define BHE_CORE_BASE_FEATURES_H_

#include <map>
#include <string>

namespace bhe {

// From each feature's name to that of its space.
using FeatureSpaces = std::map<std::string, std::string>;

// Why weights that were trained with `saved` would give wrong rows to a layer
// with `own`, and the fix; or "". Features may be added, or left out.
std::string FeatureConflict(const FeatureSpaces& saved,
                            const FeatureSpaces& own);

}  // namespace bhe

#endif  // BHE_CORE_BASE_FEATURES_H_
