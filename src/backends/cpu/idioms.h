#pragma once

#include "ir/graph.h"

namespace ferrule::cpu {

// Respells what would run on reference kernels in terms of tuned ones.
void respell_idioms(Graph& graph);

}  // namespace ferrule::cpu
