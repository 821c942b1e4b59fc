// Which of a graph's QuantizeLinear and DequantizeLinear nodes the integer kernels can stand for.
#pragma once

#include "analysis/int8_gemm.h"
#include "backends/cpu/kernels/integer.h"

namespace ferrule::cpu {

// The kernels hold all quantized values as uint8, so both of these are for that type.
// Under which an 8-bit integer stands for itself.
QuantParams unsigned_qparams(DType eight_bit);
// Those of qparams_of.
std::optional<QuantParams> unsigned_qparams(const Node& node);

// None unless the integer kernels can compute the node with these weights.
std::optional<QuantizedWeights> integer_weights(const Node& node, const Value* weights);

// Turns quantized constants into floats, once and not on every run, but for the weights of nodes
// that run on integers. Returns whether there were any.
bool dequantize_other_constants(Graph& graph);

}  // namespace ferrule::cpu
