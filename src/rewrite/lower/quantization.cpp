// Also quantized values as the real numbers that they stand for, for an engine that lacks their
// form.
#include "rewrite/lower/quantization.h"

#include <algorithm>
#include <cmath>

#include "analysis/int8_gemm.h"
#include "ir/node_type.h"
#include "ops/lines.h"
#include "ops/quantize.h"
#include "ops/term.h"
#include "rewrite/lower/integer_sums.h"
#include "rewrite/simplify/affine.h"

namespace ferrule {
namespace {

std::optional<Patch> dequantize_weights(const Node& node) {
  if (!std::ranges::all_of(node.inputs, is_constant_or_omitted)) return std::nullopt;
  Patch patch(node);
  return patch.giving({patch.constant(node.op.run(node.constants())[0], node.output()->name)});
}

// A node's scale and zero point as float32 constants that broadcast against its input.
struct Parameters {
  static std::optional<Parameters> of(const Node& node, const Granularity& granularity) {
    const Tensor& scale = node.input(1)->constant;
    if (!scale || scale.dtype() != DType::Float32 || !is_constant_or_omitted(node.input(2)))
      return std::nullopt;
    Shape shape;
    if (scale.size() != 1) {
      if (granularity.block_size != 0) return std::nullopt;
      const size_t rank = node.input(0)->type.rank();
      shape.assign(rank - normalize_axis(granularity.axis, rank), 1);
      shape[0] = scale.size();
    }
    return Parameters{scale.reshaped(shape),
                      node.input(2) != nullptr
                          ? node.input(2)->constant.cast(DType::Float32).reshaped(shape)
                          : Tensor::zeros(DType::Float32, shape)};
  }

  Tensor scale, zero;
};

Term shifted(Builder& graph, const Term& x, Binary::Kind kind, const Tensor& amount) {
  const bool is_zero = std::ranges::count(amount.values<float>(), 0.0F) == amount.size();
  return is_zero ? x : x.apply(kind, {graph, graph.constant(amount)});
}

// Quantized values of up to 16 bits are exact in float32.
std::optional<Patch> round_in_float(const Node& node) {
  const Value& quantized = *node.input(0);
  const auto* op = quantized.produced_by<Quantize>();
  if (op == nullptr || op->precision != 0) return std::nullopt;
  Value* real = quantized.producer->input(0);
  const auto there = Parameters::of(*quantized.producer, op->granularity);
  const auto back = Parameters::of(node, node.op.as<Dequantize>()->granularity);
  if (!there || !back || real->type.dtype != DType::Float32 ||
      node.output()->type.dtype != DType::Float32) {
    return std::nullopt;
  }
  Patch patch(node);
  const Term x(patch, real);
  const double count = size_of(quantized.type.dtype) == 1 ? 0x1p8 : 0x1p16;
  const double least = is_signed(quantized.type.dtype) ? -count / 2 : 0;
  const auto clipped = [&](const Term& y, double from) {
    return y.apply(Clip{}, {x.scalar(from), x.scalar(from + count - 1)});
  };
  Term steps = (x / Term(patch, patch.constant(there->scale))).apply(Unary::Round);
  if (there->zero.size() == 1) {
    steps = clipped(steps, least - read_scalar<double>(there->zero));
    steps =
        shifted(patch, steps, Binary::Add, compute(Binary{Binary::Sub}, {there->zero, back->zero}));
  } else {
    steps = clipped(shifted(patch, steps, Binary::Add, there->zero), least);
    steps = shifted(patch, steps, Binary::Sub, back->zero);
  }
  return patch.giving({(steps * Term(patch, patch.constant(back->scale))).value()});
}

// For quantized values that come from outside.
std::optional<Patch> widen_quantized(const Node& node) {
  if (node.input(0)->produced_by<Quantize>() != nullptr) return std::nullopt;
  Patch patch(node);
  Value* real = dequantize_by_arithmetic(patch, node);
  return real != nullptr ? std::optional(patch.giving({real})) : std::nullopt;
}

std::optional<Patch> recode_activation(const Node& node, DType dtype) {
  if (node.input(0)->produced_by<Quantize>() == nullptr) return std::nullopt;
  const Node& quantize = *node.input(0)->producer;
  const std::optional<QuantParams> there = qparams_of(quantize), back = qparams_of(node);
  // Some engines want the zero points spelled out.
  if (!there || !back ||
      (there->dtype == dtype && node.input(2) != nullptr && quantize.input(2) != nullptr)) {
    return std::nullopt;
  }
  Patch patch(node);
  Value* quantized = add_quantize(patch, quantize.input(0), there->in(dtype));
  return patch.giving({add_dequantize(patch, quantized, back->in(dtype))});
}

std::optional<Patch> sign_weights(const Node& node) {
  const auto is_middle = [](int64_t zero) { return zero == 128; };
  if (node.input(2) == nullptr || !std::ranges::all_of(node.inputs, is_constant_or_omitted) ||
      node.input(0)->type.dtype != DType::UInt8 ||
      !std::ranges::all_of(read_as<int64_t>(node.input(2)->constant), is_middle) ||
      !std::ranges::all_of(node.output()->users, [](Node* user) { return is_gemm_like(*user); })) {
    return std::nullopt;
  }
  Patch patch(node);
  const auto in_int8 = [&](const Value* x) {
    return patch.constant(recoded(x->constant, DType::Int8), x->name);
  };
  return patch.giving(
      {patch.add(node.op, {in_int8(node.input(0)), node.input(1), in_int8(node.input(2))})});
}

// Paddle rounds a value anew for each of its readers, and a kernel can write it only once.
void merge_equal_conversions(Graph& graph) {
  std::unordered_map<const Value*, std::vector<std::pair<QuantParams, Value*>>> converted;
  for (auto at = graph.nodes().begin(); at != graph.nodes().end();) {
    const Node& node = *at++;
    const std::optional<QuantParams> qparams = qparams_of(node);
    if (!qparams) continue;
    auto& earlier = converted[node.input(0)];
    const auto same = std::ranges::find(earlier, *qparams, &std::pair<QuantParams, Value*>::first);
    if (same == earlier.end()) {
      earlier.emplace_back(*qparams, node.output());
    } else {
      graph.apply(Patch(node).giving({same->second}));
    }
  }
  graph.sweep();
}

// Scales are positive, so a factor's sign goes into the quantized weights. False if one has no
// opposite.
bool scale_channels(Int8Gemm& gemm, const Doubles& factors) {
  const Lines lines(gemm.weights.values.shape(), gemm.weights.axis);
  std::vector<int8_t> quantized = read_as<int8_t>(gemm.weights.values);
  for (size_t i = 0; i < quantized.size(); ++i) {
    const double factor = factors[i / lines.stride % lines.length];
    if (factor < 0 && quantized[i] == INT8_MIN) return false;
    if (factor <= 0) quantized[i] = static_cast<int8_t>(factor < 0 ? -quantized[i] : 0);
  }
  gemm.weights.values = Tensor::of(gemm.weights.values.shape(), quantized);
  for (size_t c = 0; c < factors.size(); ++c) {
    if (factors[c] != 0) gemm.weights.scales[c] *= static_cast<float>(std::abs(factors[c]));
  }
  return std::ranges::all_of(gemm.weights.scales, [](float step) { return std::isnormal(step); });
}

std::optional<Patch> fold_into_gemm(const Node& node) {
  const size_t side = node.input(0)->constant ? 1 : 0;
  const Node* host = node.input(side)->producer;
  if (host == nullptr || node.input(side)->sole_user() == nullptr || host->op.name() == "MatMul") {
    return std::nullopt;
  }
  std::optional<Int8Gemm> gemm = Int8Gemm::of(*host);
  if (!gemm || !gemm->has_symmetric_weights()) return std::nullopt;
  const std::optional<Affine> affine = as_affine(node, side, 1);
  if (!affine || !scale_channels(*gemm, affine->factor)) return std::nullopt;
  Doubles bias = affine->offset;
  for (size_t c = 0; c < gemm->bias.size(); ++c) bias[c] += gemm->bias[c] * affine->factor[c];
  const Shape list{std::ssize(bias)};
  Patch patch(node);
  patch.name_nodes(host->name);
  Value* weights = patch.add(Dequantize{{static_cast<int64_t>(gemm->weights.axis)}},
                             {patch.constant(gemm->weights.values, host->name + ".weights"),
                              patch.constant(Tensor::of(list, gemm->weights.scales)),
                              patch.constant(Tensor::zeros(DType::Int8, list))});
  Value* shift = patch.constant(Tensor::of(list, bias).cast(DType::Float32), host->name + ".bias");
  return patch.giving({patch.add(host->op, {host->input(0), weights, shift})});
}

bool has_one_float32_scale(const Node& node) {
  const TensorType& scale = node.input(1)->type;
  return scale.dtype == DType::Float32 && scale.is_static() && element_count(scale.shape()) == 1;
}

// Quantized values as float32, without the node that rounds them if that has one scale.
Term as_float32(Patch& patch, Value* quantized) {
  const auto* op = quantized->produced_by<Quantize>();
  const Node* node = quantized->producer;
  if (op == nullptr || op->precision != 0 || !has_one_float32_scale(*node) ||
      node->input(0)->type.dtype != DType::Float32) {
    return Term(patch, quantized).cast(DType::Float32);
  }
  const Term x(patch, node->input(0));
  Term steps = (x / Term(patch, node->input(1)).reshape(Ints{})).apply(Unary::Round);
  if (node->input(2) != nullptr) steps = steps + as_float32(patch, node->input(2)).reshape(Ints{});
  const double count = size_of(quantized->type.dtype) == 1 ? 0x1p8 : 0x1p16;
  const double least = is_signed(quantized->type.dtype) ? -count / 2 : 0;
  return steps.apply(Clip{}, {x.scalar(least), x.scalar(least + count - 1)});
}

// Dynamic quantization, whose scale and zero point are computed from the data.
std::optional<Patch> quantize_dynamically(const Node& node) {
  // What is cast goes into integer sums.
  const auto casts = [](const Node* user) { return user->op.as<Cast>() != nullptr; };
  if (std::ranges::any_of(node.output()->users, casts) || !has_one_float32_scale(node) ||
      size_of(node.input(0)->type.dtype) > 2 || node.output()->type.dtype != DType::Float32 ||
      (is_constant_or_omitted(node.input(1)) && is_constant_or_omitted(node.input(2)))) {
    return std::nullopt;
  }
  Patch patch(node);
  Term steps = as_float32(patch, node.input(0));
  if (node.input(2) != nullptr) steps = steps - as_float32(patch, node.input(2)).reshape(Ints{});
  return patch.giving({(steps * Term(patch, node.input(1)).reshape(Ints{})).value()});
}

const LoweringRegistration kLowerings{{"DequantizeLinear", dequantize_weights},
                                      {"DequantizeLinear", round_in_float},
                                      {"DequantizeLinear", widen_quantized}};

}  // namespace

void recode(Graph& graph, DType activations) {
  const auto pairs = [activations](const Node& node) {
    return recode_activation(node, activations);
  };
  apply_rules(graph, {{"recode_activation", {"DequantizeLinear"}, pairs},
                      {"sign_weights", {"DequantizeLinear"}, sign_weights}});
  merge_equal_conversions(graph);
}

void emulate_dynamic_quantization(Graph& graph) {
  sum_in_float32(graph);
  apply_rules(graph, {{"round_to_computed_grid", {"DequantizeLinear"}, quantize_dynamically}});
}

void fold_into_int8_gemms(Graph& graph) {
  apply_rules(graph, {{"fold_into_gemm", {"BatchNormalization", "Mul", "Add"}, fold_into_gemm}});
}

bool is_symmetric_int8_gemm(const Node& node) {
  const std::optional<Int8Gemm> gemm = Int8Gemm::of(node);
  return gemm && gemm->has_symmetric_weights();
}

void dequantize_weights_unless(Graph& graph, const NodeTest& uses_quantized) {
  const auto fold = [&](const Node& node) {
    const auto gains = [&](const Node* user) { return uses_quantized(*user); };
    return !node.input(0)->constant || std::ranges::all_of(node.output()->users, gains)
               ? std::nullopt
               : dequantize_weights(node);
  };
  apply_rules(graph, {{"dequantize_weights", {"DequantizeLinear"}, fold}});
}

// In this order, x86's maximum passes NaN on.
Term barrier(const Term& x) { return x.scalar(-HUGE_VAL).apply(Binary::Max, x); }

Patch behind_barrier(const Node& node, size_t input) {
  Patch patch(node);
  Values inputs = node.inputs;
  inputs[input] = barrier({patch, inputs[input]}).value();
  return patch.giving(patch.add_node(node.op, inputs, node.outputs.size()).outputs);
}

Value* dequantize_by_arithmetic(Builder& graph, const Node& node) {
  const auto parameters = Parameters::of(node, node.op.as<Dequantize>()->granularity);
  if (!parameters || size_of(node.input(0)->type.dtype) > 2 ||
      node.output()->type.dtype != DType::Float32) {
    return nullptr;
  }
  const Term quantized = Term(graph, node.input(0)).cast(DType::Float32);
  const Term steps = shifted(graph, quantized, Binary::Sub, parameters->zero);
  return (steps * Term(graph, graph.constant(parameters->scale))).value();
}

}  // namespace ferrule
