#pragma once

#include "backends/cuda/card.h"
#include "runtime/registry.h"

namespace ferrule::cuda {

// The engine under a name. `open` gives the card of an index, which lasts as long as the process.
BackendEntry backend_entry(std::string name, std::function<BackendStatus()> status,
                           std::function<Card&(int index)> open);

}  // namespace ferrule::cuda
