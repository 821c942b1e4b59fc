#include "analysis/int8_gemm.h"

#include <algorithm>
#include <cmath>

#include "ir/node_type.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantize.h"

namespace ferrule {
namespace {

bool is_positive_normal(float scale) { return std::isnormal(scale) && scale > 0; }

// The axis of the output channels in a node's weights.
std::optional<size_t> output_axis(const Node& node, size_t rank) {
  if (node.op.as<Conv>() != nullptr) return 0;
  if (const auto* op = node.op.as<ConvTranspose>()) {
    return op->group == 1 ? std::optional(1) : std::nullopt;
  }
  if (const auto* op = node.op.as<Gemm>()) return op->transpose_b ? 0 : 1;
  return node.op.as<MatMul>() != nullptr && rank == 2 ? std::optional(1) : std::nullopt;
}

// A constant as it is, or dequantized. No tensor if the value is neither.
Tensor real_constant(const Value& value) {
  if (value.produced_by<Dequantize>() == nullptr) return value.constant;
  const Node& node = *value.producer;
  return std::ranges::all_of(node.inputs, is_constant_or_omitted) ? node.op.run(node.constants())[0]
                                                                  : Tensor();
}

}  // namespace

std::optional<QuantParams> qparams_of(const Node& node) {
  const auto* quantize = node.op.as<Quantize>();
  if (quantize == nullptr && node.op.as<Dequantize>() == nullptr) return std::nullopt;
  const Value* real = quantize != nullptr ? node.input(0) : node.output();
  const Value* quantized = quantize != nullptr ? node.output() : node.input(0);
  const Tensor& scale = node.input(1)->constant;
  const bool divides_in_float32 = quantize == nullptr || quantize->precision == 0 ||
                                  dtype_from_onnx(quantize->precision) == DType::Float32;
  if (real->type.dtype != DType::Float32 || !is_eight_bit(quantized->type.dtype) ||
      !divides_in_float32 || !scale || scale.size() != 1 || scale.dtype() != DType::Float32 ||
      !is_constant_or_omitted(node.input(2))) {
    return std::nullopt;
  }
  const QuantParams found{
      .scale = read_scalar<float>(scale),
      .zero_point = node.input(2) != nullptr ? read_scalar<int32_t>(node.input(2)->constant) : 0,
      .dtype = quantized->type.dtype};
  // Dequantizing and quantizing again must give every value back.
  const bool inverts = is_positive_normal(found.scale) && std::isfinite(found.scale * 255);
  return inverts ? std::optional(found) : std::nullopt;
}

Value* add_quantize(Builder& graph, Value* real, const QuantParams& qparams) {
  return graph.add(Quantize{}, {real, graph.constant(Tensor::scalar(qparams.scale)),
                                graph.constant(scalar_of(qparams.dtype, qparams.zero_point))});
}

Value* add_dequantize(Builder& graph, Value* quantized, const QuantParams& qparams) {
  return graph.add(Dequantize{}, {quantized, graph.constant(Tensor::scalar(qparams.scale)),
                                  graph.constant(scalar_of(qparams.dtype, qparams.zero_point))});
}

std::optional<QuantizedWeights> QuantizedWeights::of(const Node& node, const Value* weights) {
  const auto* op = weights->produced_by<Dequantize>();
  if (op == nullptr || !std::ranges::all_of(weights->producer->inputs, is_constant_or_omitted))
    return std::nullopt;
  const Node& source = *weights->producer;
  const Tensor& values = source.input(0)->constant;
  const std::optional<size_t> axis = output_axis(node, values.rank());
  if (!axis || !is_eight_bit(values.dtype()) || values.size() <= 0) return std::nullopt;
  Floats scales = read_as<float>(source.input(1)->constant);
  const bool is_by_output =
      scales.size() == 1 || (op->granularity.block_size == 0 &&
                             normalize_axis(op->granularity.axis, values.rank()) == *axis);
  if (!is_by_output || !std::ranges::all_of(scales, [](float x) { return std::isfinite(x); })) {
    return std::nullopt;
  }
  Ints zero_points =
      source.input(2) != nullptr ? read_as<int64_t>(source.input(2)->constant) : Ints{0};
  scales.resize(values.shape()[*axis], float{scales[0]});
  zero_points.resize(scales.size(), int64_t{zero_points[0]});
  return QuantizedWeights{.values = values,
                          .axis = *axis,
                          .scales = std::move(scales),
                          .zero_points = std::move(zero_points)};
}

std::optional<Int8Gemm> Int8Gemm::of(const Node& node) {
  if (!is_gemm_like(node) || node.input(0)->produced_by<Dequantize>() == nullptr)
    return std::nullopt;
  const auto* op = node.op.as<Gemm>();
  if (op != nullptr && (op->alpha != 1 || op->beta != 1 || op->transpose_a)) return std::nullopt;
  const Node& dequantize = *node.input(0)->producer;
  const std::optional<QuantParams> qparams = qparams_of(dequantize);
  if (!qparams || dequantize.input(0)->constant) return std::nullopt;
  std::optional<QuantizedWeights> weights = QuantizedWeights::of(node, node.input(1));
  if (!weights || !std::ranges::all_of(weights->scales, is_positive_normal)) return std::nullopt;
  const int64_t outputs = std::ssize(weights->scales);
  if (std::ranges::count(weights->zero_points, weights->zero_points[0]) != outputs)
    return std::nullopt;
  Int8Gemm gemm{.input = dequantize.input(0), .qparams = *qparams, .weights = *std::move(weights)};
  if (node.input(2) == nullptr) return gemm;
  const Tensor bias = real_constant(*node.input(2));
  if (bias.size() != outputs || bias.rank() == 0 || bias.shape().back() != outputs) {
    return std::nullopt;
  }
  gemm.bias = read_as<float>(bias);
  return gemm;
}

Tensor recoded(const Tensor& integers, DType dtype) {
  if (integers.dtype() == dtype) return integers;
  Tensor result(dtype, integers.shape());
  const auto* from = static_cast<const uint8_t*>(integers.data());
  std::transform(from, from + integers.size(), static_cast<uint8_t*>(result.data()),
                 [](uint8_t qvalue) { return qvalue ^ 0x80U; });
  return result;
}

}  // namespace ferrule
