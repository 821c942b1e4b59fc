// A CUDA graph holds addresses, but the caller's inputs and outputs move from call to call.
#pragma once

#include "backends/cuda/plan.h"

namespace ferrule::cuda {

// The steps that touch an input are launched one by one ahead of the graph, with all that they
// need, and those that touch an output after it, with all that follows them. So neither is copied.
// Where that would take many steps out of the graph, the tensor gets a fixed place instead.
struct Stages {
  std::vector<size_t> head, body, tail;
  // For each buffer of the plan, whether a step of the body may touch it.
  std::vector<bool> is_fixed;
};

Stages stages_of(const Plan& plan);

}  // namespace ferrule::cuda
