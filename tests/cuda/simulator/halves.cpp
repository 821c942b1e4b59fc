#include <bit>

#include "core/elements.h"
#include "core/layout.h"
#include "cuda_fp16.h"

namespace ferrule::simulator {

float widened(uint16_t bits, DType dtype) {
  if (dtype == DType::BFloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  static const Floats kHalves = [] {
    const Tensor all = int_list(iota(1 << 16)).cast(DType::UInt16);
    Floats values(all.size());
    convert(all.data(), DType::Float16, values.data(), DType::Float32, all.size());
    return values;
  }();
  return kHalves[bits];
}

std::array<uint16_t, 2> narrowed(float low, float high, DType dtype) {
  const std::array both{low, high};
  std::array<uint16_t, 2> bits{};
  convert(both.data(), DType::Float32, bits.data(), dtype, 2);
  return bits;
}

}  // namespace ferrule::simulator
