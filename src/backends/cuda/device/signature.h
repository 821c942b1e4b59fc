#pragma once

#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// A library call as one line, without what an algorithm learns only when it runs: the addresses,
// and the value of a residual's scale.
std::string signature_of(const Work& call);

}  // namespace ferrule::cuda
