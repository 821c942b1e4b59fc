// Ferrule's GPU engine.
#include "targets/cuda/target.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/resize.h"
#include "rewrite/lower/quantization.h"
#include "targets/shared/int8_form.h"
#include "targets/shared/objections.h"
#include "targets/shared/support.h"
#include "targets/target.h"

namespace ferrule::cuda {
namespace {

using namespace types;

constexpr TypeSet kReals = kF32 | kF16 | kBF16;
constexpr TypeSet kWide = kF64 | type_set(DType::UInt64);
constexpr size_t kMostDimensions = 8;
// So many products of two quantized values fit in 32 bits, whatever they are.
constexpr int64_t kMostDepth = INT32_MAX / (128 * 128);
constexpr int64_t kFewWeights = 2048;
constexpr double kLargeBias = 4;

// A rank that is unknown now is looked at again when a plan is made.
bool is_ranked(const Node& node) { return known_ranks(node) == nullptr; }

const char* too_many_axes(const Node& node) {
  const auto fits = [](const Value* x) {
    return x == nullptr || x->type.rank() <= kMostDimensions;
  };
  return std::ranges::all_of(node.inputs, fits) && std::ranges::all_of(node.outputs, fits)
             ? nullptr
             : "the engine takes at most 8 dimensions";
}

const char* one_to_three_axes(const Node& node) {
  const size_t rank = node.input(0)->type.rank();
  return !is_ranked(node) || (rank >= 3 && rank <= 5)
             ? nullptr
             : "the engine takes one to three spatial axes";
}

const char* unused_further_outputs(const Node& node) {
  return std::any_of(node.outputs.begin() + 1, node.outputs.end(), std::mem_fn(&Value::is_used))
             ? "the engine gives only the first output"
             : nullptr;
}

const char* pool(const Node& node) {
  const char* reason = unused_further_outputs(node);
  return reason != nullptr ? reason : one_to_three_axes(node);
}

const char* gemm(const Node& node) {
  return is_linear_layer(node) ? nullptr : "the engine takes a Gemm only as a linear layer";
}

const char* attention(const Node& node) {
  return node.op.as<MultiHeadAttention>()->safe_softmax
             ? "the engine's attention does not replace NaN weights"
             : nullptr;
}

const char* layer_norm(const Node& node) {
  if (const char* reason = first_output_only(node)) return reason;
  if (!is_ranked(node)) return nullptr;
  const Dims& x = node.input(0)->type.dims;
  const auto count =
      std::ssize(x) - static_cast<int64_t>(normalize_axis(node.op.as<LayerNorm>()->axis, x.size()));
  const auto is_row = [&](const Value* input) {
    if (input == nullptr) return true;
    const Dims& dims = input->type.dims;
    const auto agrees = [](const Dim& a, const Dim& b) {
      return !a.known() || !b.known() || a == b.value();
    };
    return std::ssize(dims) >= count && product(dims, 0, dims.size() - count) == 1 &&
           std::equal(dims.end() - count, dims.end(), x.end() - count, agrees);
  };
  return is_row(node.input(1)) && is_row(node.input(2))
             ? nullptr
             : "the engine needs a scale and a bias for each element of a row";
}

const char* has_channels(const Node& node) {
  return !is_ranked(node) || node.input(0)->type.rank() >= 2
             ? nullptr
             : "the engine needs an axis of channels";
}

const char* batch_norm(const Node& node) {
  const char* reason = constant_parameters(node);
  return reason != nullptr ? reason : has_channels(node);
}

const char* pad(const Node& node) {
  const Value* fill = node.input(2);
  if (fill == nullptr) return nullptr;
  return fill->constant && (is_float(fill->type.dtype) ||
                            std::abs(read_scalar<double>(fill->constant)) < 0x1p53)
             ? nullptr
             : "the engine pads with a constant that a float64 holds";
}

const char* resize(const Node& node) {
  const Resize& op = *node.op.as<Resize>();
  const bool crops = op.coordinates == Resize::TfCropAndResize;
  if (crops && node.input(1) != nullptr && !node.input(1)->constant) {
    return "the engine needs a constant region";
  }
  return (op.mode == Resize::Nearest && !crops) ||
                 (kReals & type_set(node.output()->type.dtype)) != 0
             ? nullptr
             : "the engine blends only float32 and 16-bit floats";
}

const char* conversion(const Node& node) {
  const auto* quantize = node.op.as<Quantize>();
  const Value* real = quantize != nullptr ? node.input(0) : node.output();
  if (real->type.dtype != DType::Float32 || node.input(1)->type.dtype != DType::Float32 ||
      (quantize != nullptr && quantize->precision != 0)) {
    return "the engine quantizes only in float32";
  }
  const Granularity& granularity =
      quantize != nullptr ? quantize->granularity : node.op.as<Dequantize>()->granularity;
  return granularity.block_size == 0 ? nullptr : "the engine does not quantize in blocks";
}

const char* only_reals(const Node& node) {
  const auto fits = [](const Value* x) { return x == nullptr || x->type.dtype != DType::Float64; };
  return std::ranges::all_of(node.inputs, fits) ? nullptr
                                                : "the engine lacks this operator for float64";
}

const char* suppression(const Node& node) {
  const Value* overlap = node.input(3);
  if (overlap != nullptr && overlap->constant.size() == 1) {
    const auto share = read_scalar<float>(overlap->constant);
    if (!(share >= 0 && share <= 1)) return "the overlap threshold is not from 0 to 1";
  }
  return only_reals(node);
}

const SupportTable kTable(
    kAny, too_many_axes,
    {{"Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile DepthToSpace "
      "SpaceToDepth Concat Gather GatherElements GatherND ConstantOfShape Shape Size Cast Where "
      "Clip "
      "Abs Neg Sign Relu Ceil Floor Round Reciprocal Sqrt Exp Expm1 Log Log1p Erf Sin Cos Tan Asin "
      "Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid HardSigmoid HardSwish Swish Mish "
      "Softplus "
      "Softsign LeakyRelu ThresholdedRelu Elu Celu Selu Shrink Gelu IsNaN IsInf Not BitwiseNot Add "
      "Sub Mul Div Pow Mod Max Min PRelu Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor "
      "BitwiseAnd BitwiseOr BitwiseXor BitShift",
      kAny},
     {"Pad", kAny, pad},
     {"Resize", kAny, resize},
     {"QuantizeLinear DequantizeLinear", kAny, conversion},
     {"Conv ConvTranspose AveragePool LpPool GlobalLpPool AdaptivePool", kReals, one_to_three_axes},
     {"MaxPool", kReals | kI8 | kU8, pool},
     {"MatMul Softmax LogSoftmax GlobalAveragePool GlobalMaxPool ReduceL2 "
      "ReduceLogSum ReduceLogSumExp",
      kReals},
     {"Gemm", kReals, gemm},
     {"MultiHeadAttention", kReals, attention},
     {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceSumSquare ArgMax ArgMin",
      ~kWide},
     {"BatchNormalization", kReals, batch_norm},
     {"GroupNormalization InstanceNormalization", kReals, has_channels},
     {"LayerNormalization", kReals, layer_norm},
     {"GridSample", kReals,
      [](const Node& node) {
        return only_reals(node) != nullptr ? only_reals(node) : one_to_three_axes(node);
      }},
     {"RoiAlign", kReals, only_reals},
     {"BorderAlign", kReals | kF64},
     {"TopK", ~(kWide | kI64)},
     {"NonMaxSuppression", kReals, suppression}});

// A folded batch norm leaves results of about 1. If the bias is far larger, the sums carry a mean
// that it cancels, while the rounding of the weights, which that mean multiplies, remains.
bool cancels_large_sums(const Node& conv) {
  if (conv.input(2) == nullptr || !conv.input(2)->constant) return false;
  const Doubles bias = read_as<double>(conv.input(2)->constant);
  return std::inner_product(bias.begin(), bias.end(), bias.begin(), 0.0) >
         kLargeBias * kLargeBias * static_cast<double>(bias.size());
}

struct CudaTarget final : Target {
  std::optional<std::string> decline(const Node& node) const override {
    return kTable.decline(node);
  }
  bool takes_any_shapes() const override { return false; }
  bool has_flag_for(Precision precision) const override { return precision == Precision::Tf32; }

  // The depthwise kernel reads float32 weights anyway, and a small layer hardly uses tensor cores.
  bool keeps_weights(const Node& node) const override {
    if (node.op.as<Conv>() == nullptr || !node.input(1)->constant) return false;
    return is_depthwise(node) ||
           (node.input(1)->constant.size() <= kFewWeights && cancels_large_sums(node));
  }

  // Tensor cores multiply signed quantized values.
  void lower(Graph& graph) const override {
    recode(graph, DType::Int8);
    fold_into_int8_gemms(graph);
    dequantize_weights_unless(graph, sums_integers);
    Target::lower(graph);
  }
};

const CudaTarget kTarget;
// Without a zero point, a convolution's own padding serves.
const Int8FormRegistration kForm("cuda",
                                 {.symmetric = true, .float_bias = true, .fuses_residuals = true});
const TargetRegistration kRegistration(
    {"cuda", &kTarget,
     "run 'make cuda' in a checkout, which installs NVIDIA's packages and builds it"});

}  // namespace

std::optional<Int8Gemm> integer_gemm(const Node& node) {
  std::optional<Int8Gemm> layer = Int8Gemm::of(node);
  const bool fits = layer && layer->has_symmetric_weights() &&
                    node.op.as<ConvTranspose>() == nullptr &&
                    layer->weights.values.size() / std::ssize(layer->weights.scales) <= kMostDepth;
  return fits ? layer : std::nullopt;
}

bool is_depthwise(const Node& node) {
  const auto* op = node.op.as<Conv>();
  const Dims& weights = node.input(1)->type.dims;
  return op != nullptr && op->group > 1 && weights.size() == 4 && weights[0] == op->group &&
         weights[1] == 1;
}

bool is_linear_layer(const Node& node) {
  const Value* weights = node.input(1);
  if (!is_weight(weights) || weights->type.rank() != 2) return false;
  const auto* op = node.op.as<Gemm>();
  if (op == nullptr) return true;
  if (op->alpha != 1 || op->transpose_a) return false;
  const Value* bias = node.input(2);
  if (bias == nullptr) return true;
  const int64_t outputs = weights->type.shape()[op->transpose_b ? 0 : 1];
  return op->beta == 1 && is_weight(bias) && bias->type.rank() > 0 &&
         bias->type.shape().back() == outputs && element_count(bias->type.shape()) == outputs;
}

}  // namespace ferrule::cuda
