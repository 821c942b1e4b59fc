#pragma once

#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// All of a library call but its addresses, as one line.
std::string signature_of(const Work& call);

}  // namespace ferrule::cuda
