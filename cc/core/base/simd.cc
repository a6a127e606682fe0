#include "cc/core/base/simd.h"

#include <cstdlib>
#include <cstring>
#include <string>

#include "cc/core/base/errors.h"

namespace bhe {
namespace {

Isa ChooseIsa() {
  const std::vector<Isa> supported = SupportedIsas();
  const char* wanted = std::getenv("BHE_SIMD");
  if (wanted == nullptr || *wanted == '\0') return supported.back();
  std::string names;
  for (const Isa isa : supported) {
    if (std::strcmp(wanted, IsaName(isa)) == 0) return isa;
    names += std::string(names.empty() ? "" : ", ") + IsaName(isa);
  }
  Refuse("BHE_SIMD = \"", wanted, "\", but this processor runs ", names,
         "; use one of those, or unset it");
}

}  // namespace

const char* IsaName(Isa isa) {
  constexpr const char* kNames[] = {"portable", "avx2", "avx512"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> SupportedIsas() {
  std::vector<Isa> isas = {Isa::kPortable};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) isas.push_back(Isa::kAvx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw")) {
    isas.push_back(Isa::kAvx512);
  }
#endif
  return isas;
}

Isa ActiveIsa() {
  static const Isa isa = ChooseIsa();
  return isa;
}

}  // namespace bhe
