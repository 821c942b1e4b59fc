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
      if (__builtin_cpu_supports("avx512vnni")) {
        if (__builtin_cpu_supports("avx512bf16")) usable.push_back(&avx512::kBf16Kernels);
        usable.push_back(&avx512::kVnniKernels);
      }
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
  const std::vector<std::string> best_first = {"avx512bf16", "avx512vnni", "avx512", "avx2vnni",
                                               "avx2",       "neondot",    "neon",   "portable"};
  const char* cap = std::getenv("FERRULE_ISA");
  const auto limit =
      cap == nullptr || *cap == '\0' ? best_first.begin() : std::ranges::find(best_first, cap);
  if (limit == best_first.end()) {
    fail<InputError>("FERRULE_ISA is '{}', but must be one of {}", cap, join(best_first, ", "));
  }
  for (const Kernels* kernels : usable_kernels()) {
    if (std::ranges::find(best_first, kernels->name) >= limit) return *kernels;
  }
  return portable::kKernels;
}

}  // namespace ferrule::cpu
