// Stands in for CUDA's header.
#pragma once

#include "cuda_fp16.h"

using __nv_bfloat162 = ferrule::simulator::Pair<ferrule::DType::BFloat16>;

inline __nv_bfloat162 __floats2bfloat162_rn(float low, float high) {
  return {ferrule::simulator::narrowed(low, high, ferrule::DType::BFloat16)};
}
