// Library calls as cuDNN's operations.
#pragma once

#include "backends/cuda/nvidia/descriptor.h"
#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// The call's arrays have the ids from 1, in the order of for_each_operand. The scalars follow.
struct Operations {
  std::vector<Descriptor> list;
  // Passed by value, from the host.
  std::vector<float> scalars;
};

// cuDNN's engines match patterns, and no one spelling suits them all. This is the call's spelling
// of that number, from 0, if it has so many.
std::optional<Operations> spell(const Work& call, int spelling);

}  // namespace ferrule::cuda
