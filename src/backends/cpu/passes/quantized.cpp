#include "backends/cpu/passes/quantized.h"

#include <algorithm>

#include "ir/node_type.h"
#include "ir/patch.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"

namespace ferrule::cpu {
namespace {

// So many products of two 8-bit values, less their zero points, always fit in 32 bits.
constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);

// The DequantizeLinear that makes this value of constants, unless it is blockwise.
const Node* dequantizer_of(const Value* value) {
  const auto* op = value->produced_by<Dequantize>();
  const bool fits = op != nullptr && op->granularity.block_size == 0 &&
                    std::ranges::all_of(value->producer->inputs, is_constant_or_omitted);
  return fits ? value->producer : nullptr;
}

bool has_qparams(const Value* value) {
  while (value->producer != nullptr && value->producer->op.is_view())
    value = value->producer->input(0);
  return value->produced_by<Dequantize>() != nullptr && unsigned_qparams(*value->producer);
}

// Exporters transpose a linear layer's weights after they have dequantized them.
std::optional<Patch> transpose_quantized(const Node& node) {
  const Node* source = dequantizer_of(node.input(0));
  if (source == nullptr) return std::nullopt;
  const Tensor& quantized = source->input(0)->constant;
  Dequantize op = *source->op.as<Dequantize>();
  if (source->input(1)->constant.size() != 1) {
    const Ints axes = node.op.as<Transpose>()->permutation(quantized.rank());
    const auto axis = static_cast<int64_t>(normalize_axis(op.granularity.axis, quantized.rank()));
    op.granularity.axis = std::ranges::find(axes, axis) - axes.begin();
  }
  Patch patch(node);
  Values inputs = source->inputs;
  inputs[0] = patch.constant(compute(node.op, {quantized}));
  return patch.giving({patch.add(op, inputs)});
}

std::optional<Patch> dequantize_constant(const Node& node) {
  if (!std::ranges::all_of(node.inputs, is_constant_or_omitted)) return std::nullopt;
  const Value* result = node.output();
  const auto takes_quantized = [&](const Node* user) {
    return std::ranges::count(user->inputs, result) == 1 && user->input(1) == result &&
           has_qparams(user->input(0)) && integer_weights(*user, result);
  };
  if (result->output_count == 0 && std::ranges::all_of(result->users, takes_quantized))
    return std::nullopt;
  Patch patch(node);
  return patch.giving({patch.constant(node.op.run(node.constants())[0], result->name)});
}

}  // namespace

QuantParams unsigned_qparams(DType eight_bit) {
  return QuantParams{.dtype = eight_bit}.in(DType::UInt8);
}

std::optional<QuantParams> unsigned_qparams(const Node& node) {
  const std::optional<QuantParams> qparams = qparams_of(node);
  return qparams ? std::optional(qparams->in(DType::UInt8)) : std::nullopt;
}

std::optional<QuantizedWeights> integer_weights(const Node& node, const Value* weights) {
  const auto* gemm = node.op.as<Gemm>();
  if (node.op.as<ConvTranspose>() != nullptr ||
      (gemm != nullptr && node.input(2) != nullptr && gemm->beta != 1)) {
    return std::nullopt;
  }
  std::optional<QuantizedWeights> found = QuantizedWeights::of(node, weights);
  const bool fits = found && found->values.rank() <= 5 &&
                    found->values.size() / std::ssize(found->scales) <= kMostDepth;
  return fits ? found : std::nullopt;
}

bool dequantize_other_constants(Graph& graph) {
  const auto dequantizes = [](const Node& node) { return node.op.as<Dequantize>() != nullptr; };
  if (std::ranges::none_of(graph.nodes(), dequantizes)) return false;
  apply_rules(graph, {{"transpose_quantized", {"Transpose"}, transpose_quantized}});
  return !apply_rules(graph, {{"dequantize_constant", {"DequantizeLinear"}, dequantize_constant}})
              .empty();
}

}  // namespace ferrule::cpu
