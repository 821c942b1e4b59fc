#include "backends/cpu/kernels/simd.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr Kernels table(const char* name, kernel::IntegerProduct* integer_product) {
  return {
      .name = name,
      .lanes = kLanes,
      .panel_vectors = kPanelVectors,
      .product = product,
      .depthwise = depthwise,
      .winograd_input = winograd_input,
      .winograd_weights = winograd_weights,
      .winograd_output = winograd_output,
      .activate = activate,
      .conclude = conclude,
      .combine = combine,
      .scale = scale,
      .copy = copy,
      .reduce_columns = reduce_columns,
      .reduce_rows = reduce_rows,
      .spread = spread,
      .softmax = softmax,
      .layer_norm = layer_norm,
      .resample = resample,
      .integer_product = integer_product,
      .depthwise_codes = depthwise_codes,
      .requantize = requantize,
      .quantize = quantize,
      .dequantize = dequantize,
      .look_up_codes = look_up_codes,
      .look_up_floats = look_up_floats,
      .copy_bytes = copy_bytes,
      .greatest_codes = greatest_codes,
      .sum_codes = sum_codes,
  };
}

}  // namespace

#ifdef __aarch64__
constinit const Kernels kKernels = table("neon", integer_product);
constinit const Kernels kDotKernels = table("neondot", sdot_product);
#elif defined(__AVX2__) && !defined(__AVX512BW__)
constinit const Kernels kKernels = [] {
  Kernels kernels = table("avx2", integer_product);
  kernels.widened_product = widened_product;
  kernels.widen_codes = widen_codes;
  return kernels;
}();
#else
constinit const Kernels kKernels = table(HWY_STR(FERRULE_ISA), integer_product);
#endif
#ifdef __AVX2__
constinit const Kernels kVnniKernels = table(HWY_STR(FERRULE_ISA) "vnni", vnni_product);
#endif
#ifdef __AVX512BW__
constinit const Kernels kBf16Kernels = [] {
  Kernels kernels = table("avx512bf16", vnni_product);
  kernels.bf16_product = bf16_product;
  kernels.narrow_rows = narrow_rows;
  kernels.narrow_weights = narrow_weights;
  return kernels;
}();
#endif

}  // namespace ferrule::cpu::FERRULE_ISA
