// Library calls as cuDNN's operations.
#pragma once

#include "backends/cuda/nvidia/descriptor.h"
#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// The number, if there is one, that is passed by value from the host each time that the call runs.
const float* scalar_of(const Work& call);

// cuDNN's engines match patterns, and no one spelling suits them all. This is the call's spelling
// of that number, from 0, if it has so many, and otherwise empty. The call's arrays have the ids
// from 1, in the order of for_each_operand, and its scalar the next.
std::vector<Descriptor> spell(const Work& call, int spelling);

}  // namespace ferrule::cuda
