#pragma once

#include "backends/cuda/plan.h"
#include "ir/graph.h"

namespace ferrule::cuda {

// Plans a graph with fixed input shapes, all of whose nodes the `cuda` target takes.
Plan plan_graph(Graph graph, const PlanOptions& options);

}  // namespace ferrule::cuda
