#include "targets/onednn/target.h"

#include <algorithm>
#include <cmath>

#include "analysis/windows.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/resize.h"
#include "ops/unary.h"
#include "rewrite/lower/integer_sums.h"
#include "rewrite/lower/quantization.h"
#include "rewrite/precision/precision.h"
#include "rewrite/simplify/simplify.h"
#include "targets/shared/gathered_slice.h"
#include "targets/shared/support.h"

namespace ferrule::onednn {
namespace {

using namespace types;

constexpr TypeSet kReal = kF32 | kBF16;
constexpr size_t kMostAxes = 12;

// What depends on sizes is decided again for each plan, when they are numbers.
bool has_sizes(const Node& node) {
  const auto is_static = [](const Value* x) { return x == nullptr || x->type.is_static(); };
  return std::ranges::all_of(node.inputs, is_static) && is_static(node.output());
}

Shape shape_of(const Node& node, size_t input) { return node.input(input)->type.shape(); }

const char* too_many_axes(const Node& node) {
  const auto is_deep = [](const Value* x) { return x != nullptr && x->type.rank() > kMostAxes; };
  return std::ranges::any_of(node.inputs, is_deep) || is_deep(node.output())
             ? "the engine has no tensors of more than 12 axes"
             : nullptr;
}

const char* no_image(const Node& node) {
  const TensorType& x = node.input(0)->type;
  return x.ranked && (x.rank() < 3 || x.rank() > 5) ? "the engine takes one to three spatial axes"
                                                    : nullptr;
}

const char* odd_transposed_convolution(const Node& node) {
  if (no_image(node) != nullptr || !has_sizes(node)) return no_image(node);
  for (const WindowAxis& axis :
       node.op.as<ConvTranspose>()->axes(shape_of(node, 0), shape_of(node, 1))) {
    if (overhang(axis) + axis.stride <= 0) return "the output is padded by a whole stride or more";
  }
  return nullptr;
}

const char* odd_pool(const Node& node) {
  if (node.outputs.size() > 1) return "the engine gives no indices";
  if (no_image(node) != nullptr || !has_sizes(node)) return no_image(node);
  const Pool& op = *node.op.as<Pool>();
  const WindowAxes axes = op.axes(shape_of(node, 0));
  const bool divides_by_kernel = op.kind == Pool::Average && counts_padding(op, axes);
  for (const WindowAxis& axis : axes) {
    if (axis.dilation > 1) return "the engine has no fast kernel for a dilated pool";
    if (std::max(axis.pad_begin, overhang(axis)) >= axis.kernel) {
      return "a window lies wholly in the padding";
    }
    if (divides_by_kernel && overhang(axis) > axis.pad_end) {
      return "the engine would count what ceil_mode adds as padding";
    }
  }
  return nullptr;
}

// oneDNN aligns the centres of pixels, takes the scale from the sizes, and has no options.
bool samples_alike(const Sampling& sampling, int64_t input, Resize::Mode mode) {
  const int64_t count = sampling.size();
  // What rounding a place to float32 can change, as the engine and the source framework both do.
  const double rounding = mode == Resize::Nearest ? 0 : 0x1p-23 * static_cast<double>(input);
  for (int64_t o = 0; o < count; ++o) {
    const double place = static_cast<double>((2 * o + 1) * input) / static_cast<double>(2 * count);
    const double centre = std::clamp(place - 0.5, 0.0, static_cast<double>(input - 1));
    // The nearest pixel is found in float32.
    const float nearest = std::round((static_cast<float>(o) + 0.5F) * static_cast<float>(input) /
                                         static_cast<float>(count) -
                                     0.5F);
    const double expected = mode == Resize::Nearest ? nearest : centre;
    // Only the two neighbours, with linear weights, have their mean at that place.
    double mean = 0;
    for (int64_t i = o * sampling.taps; i < (o + 1) * sampling.taps; ++i) {
      const auto index = static_cast<double>(sampling.index[i]);
      if (std::abs(sampling.weight[i]) > rounding && std::abs(index - expected) >= 1) return false;
      mean += sampling.weight[i] * index;
    }
    if (std::abs(mean - expected) > rounding) return false;
  }
  return sampling.outside.empty();
}

const char* odd_resize(const Node& node) {
  constexpr const char* kElsewhere = "the engine would sample at other places";
  const Resize& op = *node.op.as<Resize>();
  if (op.mode == Resize::Cubic) return "the engine has no cubic resampling";
  if (op.coordinates == Resize::AlignCorners || op.coordinates == Resize::TfCropAndResize) {
    return kElsewhere;
  }
  if (no_image(node) != nullptr || !has_sizes(node)) return no_image(node);
  if (!constant_from(node, 1)) return "the engine needs constant scales or sizes";
  const Shape x = shape_of(node, 0);
  const std::vector<Sampling> samplings = op.samplings(x, Inputs(node.constants()));
  if (!samplings[0].is_identity(x[0]) || !samplings[1].is_identity(x[1])) {
    return "the engine resizes neither batch nor channels";
  }
  for (size_t axis = 2; axis < x.size(); ++axis) {
    if (!samples_alike(samplings[axis], x[axis], op.mode)) return kElsewhere;
  }
  return nullptr;
}

// Whether an input has one element for each place along these last dimensions, and no more.
bool spans(const Value* input, const Shape& last) {
  if (input == nullptr) return true;
  const Shape shape = input->type.shape();
  return element_count(shape) == element_count(last) && shape.size() >= last.size() &&
         std::equal(last.rbegin(), last.rend(), shape.rbegin());
}

const char* odd_gemm(const Node& node) {
  const Gemm& op = *node.op.as<Gemm>();
  if (op.alpha != 1 || op.beta != 1) return "the engine has no factors";
  return !has_sizes(node) || spans(node.input(2), {node.output()->type.shape()[1]})
             ? nullptr
             : "the engine's bias is one number a column";
}

const char* odd_layer_norm(const Node& node) {
  if (node.outputs.size() > 1) return "the engine gives no statistics";
  if (!has_sizes(node)) return nullptr;
  Shape row = shape_of(node, 0);
  row.erase(row.begin(), row.begin() + normalize_axis(node.op.as<LayerNorm>()->axis, row.size()));
  return spans(node.input(1), row) && spans(node.input(2), row)
             ? nullptr
             : "the engine does not broadcast the scale or the bias";
}

const char* no_channels(const Node& node) {
  const TensorType& x = node.input(0)->type;
  return x.ranked && x.rank() < 2 ? "the engine needs a channel axis" : nullptr;
}

const char* varying_parameters(const Node& node) {
  const auto is_number = [](const Value* x) {
    return x == nullptr ||
           (x->constant.size() == 1 && !std::isnan(read_scalar<float>(x->constant)));
  };
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_number)
             ? nullptr
             : "the engine needs a constant number as a bound or an exponent";
}

const char* odd_cast(const Node& node) {
  return (type_set(node.output()->type.dtype) & (kReal | kF16)) == 0
             ? "the engine casts only to float32, float16 and bfloat16"
             : nullptr;
}

const char* odd_gather(const Node& node) {
  if (!node.input(1)->constant) return "the engine needs constant indices";
  return !has_sizes(node) || gathered_slice(node, Layout::row_major(shape_of(node, 0)))
             ? nullptr
             : "the indices are not evenly spaced";
}

const char* odd_pad(const Node& node) {
  if (node.op.as<Pad>()->mode != Pad::Constant) return "the engine pads only with a constant";
  if (node.input(2) != nullptr && !node.input(2)->constant) return "the value must be constant";
  const Ints amounts = Inputs(node.constants()).ints(1);
  return std::ranges::any_of(amounts, [](int64_t amount) { return amount < 0; })
             ? "the engine does not crop while it pads"
             : nullptr;
}

const char* odd_qparams(const Node& node) {
  return constant_from(node, 0) || qparams_of(node)
             ? nullptr
             : "the engine needs one constant float32 scale for all of a computed value";
}

const SupportTable kTable(
    kReal | kF16 | kI8 | kU8 | kI32 | kI64, too_many_axes,
    {{"Conv", kReal, no_image},
     {"ConvTranspose", kReal, odd_transposed_convolution},
     {"MaxPool AveragePool GlobalMaxPool GlobalAveragePool", kReal, odd_pool},
     {"Resize", kReal, odd_resize},
     {"MatMul", kReal},
     {"Gemm", kReal, odd_gemm},
     {"Abs Elu Exp Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Selu Sigmoid "
      "Sqrt Swish Tanh Add Sub Mul Div Max Min PRelu Softmax LogSoftmax",
      kReal},
     {"Round", kF32},
     {"Softplus", kReal, [](const Node&) { return "the engine loses all digits far below zero"; }},
     {"Clip Pow", kReal, varying_parameters},
     {"Cast", kReal | kF16 | kI8 | kU8, odd_cast},
     {"LayerNormalization", kReal, odd_layer_norm},
     {"BatchNormalization GroupNormalization InstanceNormalization", kReal, no_channels},
     {"ReduceSum ReduceMean ReduceProd", kReal},
     {"ReduceMax ReduceMin", kReal,
      [](const Node&) { return "the engine's result is finite even if all elements are not"; }},
     {"ReduceL1 ReduceL2 ReduceSumSquare", kF32},
     {"Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile DepthToSpace "
      "SpaceToDepth Concat",
      kReal},
     {"QuantizeLinear", kI8 | kU8, odd_qparams},
     {"DequantizeLinear", kI8 | kU8 | kI32, odd_qparams},
     {"Gather", kReal, odd_gather},
     {"Pad", kReal, odd_pad}});

const OneDnnTarget kTarget(true, true);
const TargetRegistration kRegistration(
    {"onednn", &kTarget,
     "to get it: install the release's wheel ferrule-onednn, or in a checkout: make engines"});

}  // namespace

std::optional<std::string> OneDnnTarget::decline(const Node& node) const {
  return kTable.decline(node);
}

void OneDnnTarget::lower(Graph& graph) const {
  sum_in_float32(graph);
  const auto is_too_narrow = [this](const Value* x) {
    return x != nullptr && (x->type.dtype == DType::Float16 ||
                            (x->type.dtype == DType::BFloat16 && !has_bfloat16_));
  };
  const auto must_widen = [&](const Node& node) {
    return node.op.as<Cast>() == nullptr && std::ranges::any_of(node.inputs, is_too_narrow);
  };
  // More can be folded into weights once they are float32.
  if (widen_to_float32(graph, must_widen)) simplify(graph);
  // Signed inputs would need a correction that costs more than a zero point.
  recode(graph, DType::UInt8);
  fold_into_int8_gemms(graph);
  dequantize_weights_unless(
      graph, [this](const Node& user) { return has_vnni_ && int8_gemm(user) && !decline(user); });
  Target::lower(graph);
}

std::optional<Int8Gemm> int8_gemm(const Node& node) {
  std::optional<Int8Gemm> gemm = Int8Gemm::of(node);
  const bool fits = gemm && gemm->has_symmetric_weights() && gemm->qparams.dtype == DType::UInt8 &&
                    node.op.as<ConvTranspose>() == nullptr &&
                    (node.op.as<Conv>() == nullptr || !is_lost_in_padding(node));
  return fits ? gemm : std::nullopt;
}

int64_t overhang(const WindowAxis& axis) {
  return axis.position(axis.output - 1, axis.kernel - 1) + 1 - axis.input;
}

bool counts_padding(const Pool& op, const WindowAxes& axes) {
  const auto is_padded = [](const WindowAxis& axis) { return axis.pad_begin + axis.pad_end > 0; };
  return op.count_include_pad && std::ranges::any_of(axes, is_padded);
}

}  // namespace ferrule::onednn
