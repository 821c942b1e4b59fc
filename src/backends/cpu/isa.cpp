#include "backends/cpu/isa.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>

#include "core/check.h"

namespace ferrule::cpu {

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#ifdef __x86_64__
  // These also ask whether the system saves the wide registers.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd")) {
      if (__builtin_cpu_supports("avx512vnni")) usable.push_back(&avx512::kVnniKernels);
      usable.push_back(&avx512::kKernels);
    }
    if (__builtin_cpu_supports("avxvnni")) usable.push_back(&avx2::kVnniKernels);
    usable.push_back(&avx2::kKernels);
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) usable.push_back(&portable::kDotKernels);
#endif
  usable.push_back(&portable::kKernels);
  return usable;
}

const Kernels& choose_kernels() {
  constexpr std::string_view kBestFirst[] = {"avx512vnni", "avx512", "avx2vnni", "avx2",
                                             "neondot",    "neon",   "portable"};
  const char* cap = std::getenv("FERRULE_ISA");
  const auto* limit =
      cap == nullptr || *cap == '\0' ? kBestFirst : std::ranges::find(kBestFirst, cap);
  if (limit == std::end(kBestFirst)) {
    fail<InputError>(
        "FERRULE_ISA is '{}', but must be avx512vnni, avx512, avx2vnni, avx2, neondot, neon or "
        "portable",
        cap);
  }
  for (const Kernels* kernels : usable_kernels()) {
    if (std::ranges::find(kBestFirst, kernels->name) >= limit) return *kernels;
  }
  return portable::kKernels;
}

}  // namespace ferrule::cpu
