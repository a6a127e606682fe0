// What is fixed when a table is made.
#ifndef BHE_CORE_TABLE_OPTIONS_H_
#define BHE_CORE_TABLE_OPTIONS_H_

#include <cstdint>
#include <memory>

#include "cc/core/base/features.h"
#include "cc/core/base/value_type.h"
#include "cc/core/store/row_store.h"

namespace bhe {

// Numbers of blocks are kept in a byte.
inline constexpr int64_t kMaxTableBlocks = 128;
inline constexpr int64_t kMaxShards = 1024;

// Of a table that is spread over servers, the keys that are `index` mod
// `count`.
struct Part {
  int64_t index = 0;
  int64_t count = 1;

  bool possible() const {
    return count >= 1 && count <= kMaxShards && index >= 0 && index < count;
  }
  bool Owns(int64_t key) const {
    return count == 1 || (key % count + count) % count == index;
  }
};

class InitialValues;
class WidthPolicy;
struct TableOptions;

// The settings of one kind of width policy.
struct PolicyOptions {
  virtual ~PolicyOptions() = default;
  // Throws on a value that is impossible, by itself or in this table.
  virtual void Check(const TableOptions& table) const = 0;
  // `initial` outlives the policy.
  virtual std::unique_ptr<WidthPolicy> Make(
      const TableOptions& table, const InitialValues& initial) const = 0;
};

struct TableOptions {
  int64_t width() const { return block_dim * num_blocks; }
  // The policy's settings if they are of this kind, or else null.
  template <typename Kind>
  const Kind* policy_as() const {
    return dynamic_cast<const Kind*>(policy.get());
  }
  // Each throws on an impossible value. The first leaves the policy out.
  void CheckShape() const;
  const TableOptions& Check() const;

  int64_t block_dim = 1;
  int64_t num_blocks = 1;
  std::shared_ptr<const PolicyOptions> policy;
  ValueType value_type = ValueType::kFloat32;
  int64_t num_shards = 1;
  Part part = {};
  // How many features' keys its owner keeps apart, or 0 if it does not say. A
  // snapshot that was trained with another number is refused.
  int64_t num_features = 0;
  // Its owner's named features, which snapshots also keep and check.
  FeatureSpaces features = {};
  // A pass over the table is spread over steps from this many keys on.
  int64_t large_from = 1 << 15;
};

}  // namespace bhe

#endif  // BHE_CORE_TABLE_OPTIONS_H_
