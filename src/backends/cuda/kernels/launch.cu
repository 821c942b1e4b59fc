#include "backends/cuda/kernels/kernel.h"
#include "backends/cuda/kernels/launchers.h"

namespace ferrule::cuda {

void launch(const Kernel& kernel, const Queue& queue) {
  std::visit([&](const auto& arguments) { kernels::enqueue(arguments, queue); }, kernel);
}

}  // namespace ferrule::cuda
