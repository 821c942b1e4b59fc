#pragma once

#include "backends/cpu/kernels/simd.h"

namespace ferrule::cpu::FERRULE_ISA {

// The half of an epilogue that is applied in registers.
struct FloatWriter {
  Rows y, before;
  const float* bias;
  Vec low, high;

  static FERRULE_INLINE FloatWriter of(Rows y, const Epilogue& epilogue) {
    const bool clamps = epilogue.activation.kind == Activation::Clamp;
    return {y, epilogue.before, epilogue.bias,
            splat(clamps ? epilogue.activation.a : -__builtin_inff()),
            splat(clamps ? epilogue.activation.b : __builtin_inff())};
  }

  // What the sums of a vector of channels start from.
  template <class Part>
  FERRULE_INLINE Vec start(int64_t c, Part part) const {
    return bias != nullptr ? load(bias + c, part) : splat(0);
  }

  template <class Part>
  FERRULE_INLINE void operator()(Vec sum, int64_t pixel, int64_t c, Part part) const {
    if (before.data != nullptr) sum = sum + load(before.data + pixel * before.pitch + c, part);
    store(clamp(sum, low, high), y.data + pixel * y.pitch + c, part);
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
