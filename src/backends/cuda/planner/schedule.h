#pragma once

#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// Drops what no output needs, lays out the arena, and spreads the steps over streams. The steps
// must be in an order in which they can run, and write no element twice.
void schedule(Plan& plan, int most_streams);

}  // namespace ferrule::cuda
