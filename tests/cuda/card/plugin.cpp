// The engine on two simulated cards, as the backend "cuda-simulated". The environment says, at any
// moment, how they behave:
//   FERRULE_SIMULATED_LIBRARIES  none, unfused or treacherous; see Simulation
//   FERRULE_SIMULATED_BYTES      each card's memory
#include "runtime/plugin.h"

#include <cstdlib>

#include "backends/cuda/device/backend.h"
#include "backends/cuda/kernels/eager_border_align.h"
#include "core/check.h"
#include "cuda/card/simulated_card.h"

namespace ferrule::cuda::test {
namespace {

constexpr int kCards = 2;

Simulation from_environment() {
  Simulation simulation;
  const char* libraries = std::getenv("FERRULE_SIMULATED_LIBRARIES");
  const std::string_view kind = libraries != nullptr ? libraries : "";
  simulation.libraries = kind == "none"          ? Simulation::None
                         : kind == "unfused"     ? Simulation::Unfused
                         : kind == "treacherous" ? Simulation::Treacherous
                                                 : Simulation::Trusted;
  if (const char* bytes = std::getenv("FERRULE_SIMULATED_BYTES")) {
    simulation.capacity = std::stoull(bytes);
  }
  return simulation;
}

Card& open(int index) {
  static const std::array<SimulatedCard*, kCards> kAll = [] {
    std::array<SimulatedCard*, kCards> cards{};
    for (int i = 0; i < kCards; ++i) {
      cards[i] = new SimulatedCard(i);
      cards[i]->simulation = from_environment;
    }
    return cards;
  }();
  if (index >= kCards) fail<InputError>("there is no GPU {}; this machine has {}", index, kCards);
  return *kAll[index];
}

BackendStatus status() {
  return {"cuda-simulated", true, "the CUDA engine on the host, for tests"};
}

}  // namespace
}  // namespace ferrule::cuda::test

FERRULE_PLUGIN(ferrule::cuda::backend_entry("cuda-simulated", ferrule::cuda::test::status,
                                            ferrule::cuda::test::open))

bool ferrule_border_align(const ferrule::cuda::EagerBorderAlign& call) { return call.start(); }
