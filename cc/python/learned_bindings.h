#ifndef BHE_PYTHON_LEARNED_BINDINGS_H_
#define BHE_PYTHON_LEARNED_BINDINGS_H_

#include <pybind11/pybind11.h>

namespace bhe {

// Adds the loops of compression, and the constants of learned codes.
void BindLearnedCodes(pybind11::module_& module);

}  // namespace bhe

#endif  // BHE_PYTHON_LEARNED_BINDINGS_H_
