#include "backends/cuda/kernels/kernel.h"

namespace ferrule::cuda {

bool may_fault(const Kernel& kernel) {
  const Map* map = std::get_if<Map>(&kernel);
  if (map == nullptr) {
    return std::holds_alternative<Pick>(kernel) || std::holds_alternative<AlignRegions>(kernel);
  }
  return std::any_of(map->program, map->program + map->length, [](const Map::Instruction& each) {
    using enum Function;
    const Function f = each.function;
    return is_integer(each.dtype) && (f == Div || f == Mod || f == FMod || f == Pow);
  });
}

}  // namespace ferrule::cuda
