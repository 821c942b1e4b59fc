// Activations, arithmetic and quantization that no other kernel has absorbed. They keep their
// input's layout.
#include "backends/cpu/steps/codes.h"
#include "backends/cpu/steps/conv.h"
#include "ops/binary.h"
#include "ops/quantize.h"

namespace ferrule::cpu {
namespace {

// y = activation(a), or activation(a with b). Any of the three may be codes, which are floats only
// in scratch, a block at a time.
struct Mapping {
  // Two blocks stay in L1.
  static constexpr int64_t kBlock = 2048;

  std::optional<Arithmetic> arithmetic{};
  Activation activation{};
  std::array<std::optional<Grid>, 2> grids{};
  std::optional<Rounding> rounding{};

  bool meets_codes() const { return grids[0] || grids[1] || rounding; }

  void apply(const Kernels& kernels, Walk::Matrices m, int64_t rows, int64_t columns,
             float* scratch) const {
    for (size_t i = 0; i < 2; ++i) {
      if (!grids[i]) continue;
      const Walk::Block floats{scratch + i * kBlock, columns, 1};
      kernels.dequantize(m[1 + i].rows<uint8_t>(), *grids[i], floats.rows(), rows, columns);
      m[1 + i] = floats;
    }
    const Rows y = rounding ? Rows{scratch, columns} : m[0].rows();
    Rows latest = m[1].rows();
    if (arithmetic) {
      kernels.combine(*arithmetic, m[1].strided(), m[2].strided(), y, rows, columns);
      latest = y;
    }
    if (activation.kind != Activation::None) {
      kernels.activate(activation, latest, {}, y, rows, columns);
      latest = y;
    }
    if (rounding) kernels.quantize(latest, *rounding, m[0].rows<uint8_t>(), rows, columns);
  }
};

// The operands are the node's first inputs, and the result goes through `encoding` if there is one.
// It lies in the order of the first operand that is not broadcast, or else row-major.
void add_mapping(Planner& planner, std::string_view kernel, const Node& node, Mapping mapping,
                 const Value* result, const std::optional<Encoding>& encoding) {
  const Shape shape = result->type.shape();
  std::vector<View> views(1);
  std::optional<Ints> order;
  for (size_t i = 0; i < (mapping.arithmetic ? 2 : 1); ++i) {
    const Value* input = node.input(i);
    const bool is_whole = input->type.shape() == shape;
    if (is_whole) mapping.grids[i] = known_grid(planner, input);
    views.push_back(mapping.grids[i] ? on_grid(planner, input).codes : planner.view(input));
    if (!order && is_whole && !input->constant && element_count(shape) > 1)
      order = views.back().layout.order();
  }
  View& y = views[0];
  if (encoding) {
    mapping.rounding = encoding->rounding;
    y = encoding->place(planner, order.value_or(iota(shape.size())));
  } else {
    y = order ? planner.place(result, *order)
              : planner.allocate(DType::Float32, shape, iota(shape.size()));
    planner.bind(result, y);
  }
  for (size_t i = 1; i < views.size(); ++i)
    views[i] = operand_for(planner, views[i], y, mapping.arithmetic && !mapping.grids[i - 1]);
  const Walk walk(planner, views, false, mapping.meets_codes() ? Mapping::kBlock : kTaskElements);
  const auto run = [walk, mapping](const Frame& frame) {
    frame.team.parallel_for(walk.task_count(), [&](int64_t task, int thread) {
      auto* scratch = reinterpret_cast<float*>(frame.scratch(thread));
      walk.run_part(frame, task, walk.task_count(),
                    [&](const Walk::Matrices& m, int64_t rows, int64_t columns) {
                      mapping.apply(frame.kernels, m, rows, columns, scratch);
                    });
    });
  };
  planner.add_step(kernel, 0, run, mapping.meets_codes() ? 2 * Mapping::kBlock * sizeof(float) : 0);
}

// To uint8, by one scale and one zero point that are computed at run time.
bool plan_dynamic_quantize(Planner& planner, const Node& node) {
  const TensorType& scale = node.input(1)->type;
  const Shape shape = node.output()->type.shape();
  if (node.input(0)->type.dtype != DType::Float32 || scale.dtype != DType::Float32 ||
      element_count(scale.shape()) != 1 || node.input(2) == nullptr ||
      node.output()->type.dtype != DType::UInt8 || node.op.as<Quantize>()->precision != 0) {
    return false;
  }
  const View x = planner.view(node.input(0));
  const View y = planner.allocate(DType::UInt8, shape, x.layout.order());
  planner.bind(node.output(), y);
  const Address step = planner.address(planner.view(node.input(1)));
  const Address zero_point = planner.address(planner.view(node.input(2)));
  const Walk walk(planner, {y, operand_for(planner, x, y, false)});
  planner.add_step("quantize", 0, [=](const Frame& frame) {
    const Rounding rounding = rounding_to({*frame.floats(step), *frame.at<uint8_t>(zero_point)});
    walk.run(frame, [&](const Walk::Matrices& m, int64_t rows, int64_t columns) {
      frame.kernels.quantize(m[1].rows(), rounding, m[0].rows<uint8_t>(), rows, columns);
    });
  });
  return true;
}

bool plan_quantize(Planner& planner, const Node& node) {
  const std::optional<Encoding> encoding = Encoding::of(node);
  if (!encoding) return plan_dynamic_quantize(planner, node);
  add_mapping(planner, "quantize", node, {}, node.output(), encoding);
  return true;
}

bool plan_activation(Planner& planner, const Node& node) {
  const std::optional<Activation> activation = activation_of(node);
  if (!activation) return false;
  add_mapping(planner, "activation", node, {.activation = *activation}, node.output(),
              Encoding::after(node.output()));
  return true;
}

// Squeeze and excite: a gate for each channel of each image, ahead of a pointwise convolution.
bool plan_gate(Planner& planner, const Node& node) {
  const Node* conv = node.op.name() == "Mul" ? pointwise_user(node.output()) : nullptr;
  if (conv == nullptr) return false;
  const Shape shape = node.output()->type.shape();
  Shape by_channel(shape.size(), 1);
  std::copy_n(shape.begin(), 2, by_channel.begin());
  const size_t gate = node.input(0)->type.shape() == by_channel ? 0 : 1;
  if (node.input(gate)->type.shape() != by_channel || node.input(1 - gate)->type.shape() != shape)
    return false;
  const Matrix factor = planner.matrix(planner.view(node.input(gate)), channels_last(shape.size()));
  plan_with_prologue(planner, *conv, node.input(1 - gate), {factor, planner.zeros(shape[1])});
  return true;
}

bool plan_arithmetic(Planner& planner, const Node& node) {
  if (!is_plain_float(node)) return false;
  if (plan_gate(planner, node)) return true;
  constexpr std::pair<Binary::Kind, Arithmetic> kKinds[] = {
      {Binary::Add, Arithmetic::Add},    {Binary::Sub, Arithmetic::Sub},
      {Binary::Mul, Arithmetic::Mul},    {Binary::Div, Arithmetic::Div},
      {Binary::Max, Arithmetic::Max},    {Binary::Min, Arithmetic::Min},
      {Binary::PRelu, Arithmetic::PRelu}};
  const Arithmetic arithmetic = std::ranges::find(kKinds, node.op.as<Binary>()->kind,
                                                  &std::pair<Binary::Kind, Arithmetic>::first)
                                    ->second;
  const Value* result = node.output();
  const Activation activation =
      Encoding::after(result) ? Activation{} : absorb_activation(planner, result);
  add_mapping(planner, "arithmetic", node, {arithmetic, activation}, result,
              Encoding::after(result));
  return true;
}

const PlannerRegistration kQuantize({"QuantizeLinear"}, plan_quantize);
const PlannerRegistration kActivations({"Relu",        "Clip",      "LeakyRelu", "Elu",  "Sigmoid",
                                        "HardSigmoid", "HardSwish", "Swish",     "Mish", "Tanh",
                                        "Gelu",        "Abs",       "Neg",       "Pow",  "Sqrt",
                                        "Reciprocal",  "Exp",       "Erf",       "Selu", "Softplus",
                                        "Softsign",    "Log",       "Sin",       "Cos",  "Floor",
                                        "Ceil",        "Round"},
                                       plan_activation);
const PlannerRegistration kArithmetic({"Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu"},
                                      plan_arithmetic);

}  // namespace
}  // namespace ferrule::cpu
