// The boundary between the core, which throws, and TensorFlow, which must
// never see an exception.
#ifndef BHE_OPS_STATUS_H_
#define BHE_OPS_STATUS_H_

#include <new>
#include <stdexcept>

#include "absl/status/status.h"

namespace bhe {

// Returns the status of `body()`, or the one that matches what it threw.
template <typename Body>
absl::Status Guarded(const Body& body) {
  try {
    return body();
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "out of memory; use smaller batches, or bound a table with max_keys or "
        "steps_to_live");
  } catch (const std::runtime_error& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace bhe

#endif  // BHE_OPS_STATUS_H_
