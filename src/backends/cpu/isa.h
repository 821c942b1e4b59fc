// Choosing an instruction set at run time.
#pragma once

#include <vector>

#include "backends/cpu/kernels/kernels.h"

namespace ferrule::cpu {

// Those that this processor can run, the best first.
std::vector<const Kernels*> usable_kernels();

// The best that the environment variable FERRULE_ISA allows: it names the best to consider.
const Kernels& choose_kernels();

}  // namespace ferrule::cpu
