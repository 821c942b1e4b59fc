// Stands in for CUDA's header: pairs of 16-bit floats, converted by the reference's own code.
#pragma once

#include <array>
#include <cmath>

#include "ferrule/dtype.h"

namespace ferrule::simulator {

float widened(uint16_t bits, DType dtype);
std::array<uint16_t, 2> narrowed(float low, float high, DType dtype);

template <DType kType>
struct Pair {
  float operator[](int i) const { return widened(bits[i], kType); }

  // Each half of b replaces its own of this if it is NaN, or if it is better.
  template <class Better>
  Pair against(Pair b, Better is_better) const {
    Pair best = *this;
    for (const int i : {0, 1}) {
      if (std::isnan(b[i]) || is_better(b[i], best[i])) best.bits[i] = b.bits[i];
    }
    return best;
  }

  std::array<uint16_t, 2> bits;
};

}  // namespace ferrule::simulator

using __half2 = ferrule::simulator::Pair<ferrule::DType::Float16>;

inline float __low2float(__half2 pair) { return pair[0]; }
inline float __high2float(__half2 pair) { return pair[1]; }
inline __half2 __floats2half2_rn(float low, float high) {
  return {ferrule::simulator::narrowed(low, high, ferrule::DType::Float16)};
}

template <class Pair>
Pair __hmax2_nan(Pair a, Pair b) {
  return a.against(b, [](float x, float y) { return x > y; });
}

template <class Pair>
Pair __hmin2_nan(Pair a, Pair b) {
  return a.against(b, [](float x, float y) { return x < y; });
}
