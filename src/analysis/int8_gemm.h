// Reading INT8 out of a Q/DQ graph, which has float operators on dequantized values.
#pragma once

#include "core/quant_params.h"
#include "ir/graph.h"

namespace ferrule {

inline bool is_eight_bit(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

// The parameters of a QuantizeLinear or DequantizeLinear between float32 and eight bits, if it has
// one constant scale and zero point.
std::optional<QuantParams> qparams_of(const Node& node);

Value* add_quantize(Builder& graph, Value* real, const QuantParams& qparams);
Value* add_dequantize(Builder& graph, Value* quantized, const QuantParams& qparams);

// Constant 8-bit weights, with a finite scale and a zero point for each output channel.
struct QuantizedWeights {
  // None unless `weights` is dequantized from such, and is fit to be input 1 of the GEMM-like node.
  static std::optional<QuantizedWeights> of(const Node& node, const Value* weights);

  // In the node's own arrangement.
  Tensor values;
  // The axis of the output channels.
  size_t axis;
  Floats scales;
  Ints zero_points;
};

// A GEMM-like node on a quantized input and quantized weights, in the form that outside engines
// have kernels for: the weights' scales are positive, and their zero points are all the same.
struct Int8Gemm {
  static std::optional<Int8Gemm> of(const Node& node);

  // The input, before it is dequantized.
  Value* input;
  QuantParams qparams;
  QuantizedWeights weights;
  // In real numbers, one for each output channel; empty if the node has none.
  Floats bias{};

  bool has_symmetric_weights() const {
    return is_signed(weights.values.dtype()) && weights.zero_points[0] == 0;
  }
};

// Quantized values or zero points in int8 or uint8, where each is 128 less or more.
Tensor recoded(const Tensor& quantized, DType dtype);

}  // namespace ferrule
