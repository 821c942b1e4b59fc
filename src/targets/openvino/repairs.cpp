#include "targets/openvino/repairs.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "analysis/int8_gemm.h"
#include "analysis/quotients.h"
#include "analysis/windows.h"
#include "ir/node_type.h"
#include "ir/registry.h"
#include "ops/control_flow.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/pad.h"
#include "ops/slice.h"
#include "ops/term.h"
#include "rewrite/lower/quantization.h"
#include "targets/openvino/fused_blocks.h"
#include "targets/shared/false_norms.h"
#include "targets/shared/repair.h"

namespace ferrule {
namespace {

// The engine moves a 1x1 convolution's stride ahead of its padding, and has oneDNN's faults with
// padding. Barriers keep it from merging the Pad back, and from padding quantized values.
std::optional<Patch> pad_ahead(const Node& node) {
  const WindowAxes axes = window_axes(node).value_or(WindowAxes());
  const auto is_point = [](const WindowAxis& axis) { return axis.kernel == 1; };
  const auto is_padded = [](const WindowAxis& axis) { return axis.pad_begin + axis.pad_end > 0; };
  const auto is_dynamic = [](const WindowAxis& axis) { return axis.input == kDynamicSize; };
  const bool may_be_lost = is_lost_in_padding(node) || (axes.size() == 3 && is_dynamic(axes[0]));
  Conv op = *node.op.as<Conv>();
  if (std::ranges::none_of(axes, is_padded) ||
      (is_same(op.window) && std::ranges::any_of(axes, is_dynamic)) ||
      (!std::ranges::all_of(axes, is_point) && !(may_be_lost && Int8Gemm::of(node)))) {
    return std::nullopt;
  }
  Ints amounts(2 * (axes.size() + 2));
  for (size_t i = 0; i < axes.size(); ++i) {
    amounts[2 + i] = axes[i].pad_begin;
    amounts[axes.size() + 4 + i] = axes[i].pad_end;
  }
  op.window.pads.clear();
  op.window.auto_pad = Window::NotSet;
  Patch patch(node);
  const Term x = barrier(Term(patch, node.input(0)));
  Values inputs = node.inputs;
  inputs[0] = barrier(x.apply(Pad{}, {x.list(amounts)})).value();
  return patch.giving({patch.add(op, inputs)});
}

// The engine takes zeros around a transposed convolution's input for less of its padding.
std::optional<Patch> keep_pad_apart(const Node& node) {
  if (node.input(0)->produced_by<Pad>() == nullptr) return std::nullopt;
  return behind_barrier(node);
}

// From one channel to one column, the engine's kernel takes the stride across for the stride down.
// With a second channel of zeros it picks another kernel.
std::optional<Patch> add_idle_channel(const Node& node) {
  const Conv& op = *node.op.as<Conv>();
  const Ints& strides = op.window.strides;
  const Dim& columns = node.output()->type.dims.back();
  if (strides.size() < 2 || strides.back() == 1 || strides.back() == strides[strides.size() - 2] ||
      op.group != 1 || !(node.input(1)->type.dims[1] == 1) || columns.value() > 1) {
    return std::nullopt;
  }
  Patch patch(node);
  Ints amounts(2 * (strides.size() + 2));
  amounts[strides.size() + 3] = 1;
  Values inputs = node.inputs;
  for (const size_t i : {0, 1}) inputs[i] = patch.add(Pad{}, {inputs[i], patch.ints(amounts)});
  return patch.giving({patch.add(op, inputs)});
}

// In a perceptron, the engine takes a matrix of one weight for a scalar and fails.
std::optional<Patch> multiply_by_one_weight(const Node& node) {
  if (node.input(1)->constant.size() != 1) return std::nullopt;
  return replace(node, Binary{Binary::Mul}, node.inputs);
}

// The engine fuses a constant that varies along axis 1 into a MatMul, as if that were the last
// axis.
std::optional<Patch> keep_channels_from_matmul(const Node& node) {
  const size_t side = node.input(0)->constant ? 1 : 0;
  const Value* other = node.input(1 - side);
  const size_t rank = node.output()->type.rank();
  if (rank < 3 || other == nullptr || other->constant.size() <= 1 ||
      other->type.rank() + 1 < rank ||
      !(other->type.dims[other->type.rank() + 1 - rank] == other->constant.size())) {
    return std::nullopt;
  }
  const Node* origin = origin_of(node.input(side));
  if (origin == nullptr || origin->op.name() != "MatMul") return std::nullopt;
  return behind_barrier(node, side);
}

// Sizes as reals, and whole constants.
bool is_count(const Value* value) {
  if (value->constant) {
    const auto is_whole = [](double x) { return x == std::floor(x) && std::abs(x) < 0x1p22; };
    return std::ranges::all_of(read_as<double>(value->constant), is_whole);
  }
  const Node* cast = value->producer;
  return cast != nullptr && cast->op.name() == "Cast" && cast->input(0)->type.elements.has_value();
}

// As in ceil(height / 7). A quotient of counts is whole or far from it, so only the first needs
// mending.
std::optional<Patch> keep_whole_quotients(const Node& node) {
  const auto cuts = [](const Node* user) { return cuts_to_whole(*user); };
  if (node.output()->type.dtype != DType::Float32 || !needs_true_division(node) ||
      !std::ranges::all_of(node.inputs, is_count) ||
      !std::ranges::all_of(node.output()->users, cuts)) {
    return std::nullopt;
  }
  Patch patch(node);
  const Term a(patch, node.input(0));
  const Term b(patch, node.input(1));
  const Term near = a * b.apply(Unary::Reciprocal);
  const Term whole = near.apply(Unary::Round);
  return patch.giving({equal(whole * b, a).select(whole, near).value()});
}

// The standard drops a box whose overlap is above the threshold; the engine, one that reaches it.
std::optional<Patch> raise_threshold(const Node& node) {
  constexpr size_t kOverlapInput = 3;
  const Value* overlap = node.input(kOverlapInput);
  if (overlap == nullptr || !overlap->constant) return std::nullopt;
  const float raised =
      std::max(std::nextafter(read_as<float>(overlap->constant)[0], 2.0F), FLT_MIN);
  Patch patch(node);
  return patch.giving(
      with_input(patch, node, kOverlapInput, patch.constant(Tensor::scalar(raised))));
}

// The engine starts from the least finite number. Doubled, that is minus infinity, as it should be.
std::optional<Patch> keep_infinite_extremes(const Node& node) {
  if (!is_float(node.output()->type.dtype)) return std::nullopt;
  Patch patch(node);
  Value* halved = (Term(patch, node.input(0)) * 0.5).value();
  return patch.giving({(Term(patch, with_input(patch, node, 0, halved)[0]) * 2).value()});
}

// The engine takes log(1 + exp(x)) as it stands, which loses the digits of a small exp(x). Five
// terms of the series are right to float32 below -3.
std::optional<Patch> keep_softplus_tail(const Node& node) {
  Patch patch(node);
  const Term x(patch, node.input(0));
  const Term e = x.apply(Unary::Exp);
  const Term series = e * (e * (e * (e * (e * 0.2 - 0.25) + 1.0 / 3) - 0.5) + 1);
  return patch.giving({(x < x.scalar(-3)).select(series, x.apply(node.op)).value()});
}

// Off the axis, the engine reads out of bounds unless the data is as large as the indices. Yet it
// drops a Slice ahead of the node, so one more axis comes between them.
std::optional<Patch> crop_to_indices(const Node& node) {
  Patch patch(node);
  const Term x(patch, node.input(0));
  const Term indices(patch, node.input(1));
  const int64_t axis = x.axis(node.op.as<GatherElements>()->axis);
  Ints axes;
  std::vector<Term> ends;
  for (int64_t i = 0; i < x.rank(); ++i) {
    const Dim& size = x.dims()[i];
    if (i == axis) continue;
    if (size.known() && indices.dims()[i] == size.value()) continue;
    axes.push_back(i);
    ends.push_back(indices.dim(i));
  }
  const Node* source = x.value()->producer;
  if (axes.empty() && (source == nullptr || !source->op.is_view())) return std::nullopt;
  const Term cropped =
      axes.empty() ? x
                   : x.apply(Slice{}, {x.list(Ints(axes.size())), concat(0, ends), x.list(axes)});
  const Term y = cropped.unsqueeze({0}).apply(GatherElements{axis + 1}, {indices.unsqueeze({0})});
  return patch.giving({y.squeeze({0}).value()});
}

// The engine writes out of bounds if a Pad crops more than the input has, and adds at the other
// end. Amounts that are computed from sizes are spared the second pass.
std::optional<Patch> crop_after_padding(const Node& node) {
  const Value& amounts = *node.input(1);
  const Ints known = amounts.constant ? read_as<int64_t>(amounts.constant) : Ints();
  const bool is_mixed = std::ranges::any_of(known, [](int64_t x) { return x < 0; }) &&
                        std::ranges::any_of(known, [](int64_t x) { return x > 0; });
  const bool is_data = !amounts.constant && !amounts.type.elements;
  if (node.op.as<Pad>()->mode != Pad::Constant || (!is_mixed && !is_data)) return std::nullopt;
  Patch patch(node);
  Values inputs = node.inputs;
  for (const Binary::Kind side : {Binary::Max, Binary::Min}) {
    const Term given(patch, node.input(1));
    const Term zero = given.scalar(0);
    inputs[1] =
        is_data ? given.apply(side, zero).value()
                : patch.constant(compute(Binary{side}, {amounts.constant, zero.value()->constant}));
    inputs[0] = patch.add(node.op, inputs);
  }
  return patch.giving({inputs[0]});
}

// An image of one channel is the same in either layout. The engine may repeat it as if the channels
// came first, and read the result as if they came last. Six axes have only the first layout.
std::optional<Patch> repeat_in_plain_layout(const Node& node) {
  const TensorType &x = node.input(0)->type, &y = node.output()->type;
  if ((x.rank() != 4 && x.rank() != 5) || x.rank() != y.rank()) return std::nullopt;
  // The engine may work out a count of channels that is not known here.
  if (x.dims[1].known() ? x.dims[1].value() != 1 : node.op.name() != "Tile") return std::nullopt;
  Patch patch(node);
  const Ints added = iota(6 - x.rank());
  const Term lifted = Term(patch, node.input(0)).unsqueeze(added);
  if (node.op.as<Concat>() != nullptr) {
    if (y.dims[1] == 1 ||
        std::ranges::count(node.inputs, node.input(0)) < std::ssize(node.inputs)) {
      return std::nullopt;
    }
    const std::vector<Term> parts(node.inputs.size(), lifted);
    return patch.giving({concat(std::ssize(added) + 1, parts).squeeze(added).value()});
  }
  // An Expand is spared unless the layout is a convolution's choice.
  const Node* origin = origin_of(node.input(0));
  if (node.op.name() == "Expand" &&
      (y.dims[1] == 1 || origin == nullptr || !is_one_of(*origin, {"Conv", "ConvTranspose"}))) {
    return std::nullopt;
  }
  const Term ones = lifted.list(Ints(added.size(), 1));
  const Tensor& known = node.input(1)->constant;
  const Term counts =
      known ? Term(patch, patch.constant(compute(Concat{0}, {ones.value()->constant, known})))
            : concat(0, {ones, {patch, node.input(1)}});
  return patch.giving({lifted.apply(node.op, {counts}).squeeze(added).value()});
}

// The engine gives a body one more result for each value that it reads and that is an output of
// the graph. Any value may become one, at the border of a partition.
std::optional<Patch> capture_copies(const Node& node) {
  Patch patch(node);
  Values inputs = node.inputs;
  for (Value*& x : std::span(inputs).subspan(node.op.as<ControlFlow>()->own_inputs())) {
    if (!x->constant) x = patch.add(*find_op("Identity"), {x});
  }
  return patch.giving(patch.add_node(node.op, inputs, node.outputs.size()).outputs);
}

// When later nodes need more memory, the engine reallocates a body's result of dynamic size and
// loses it. A Slice by its computed shape copies it before the engine sizes those nodes.
std::optional<Patch> copy_dynamic_results(const Node& node) {
  Patch patch(node);
  Values results = patch.add_node(node.op, node.inputs, node.outputs.size()).outputs;
  for (Value*& result : results) {
    if (result->type.is_static()) continue;
    const Term y(patch, result);
    result = y.apply(Slice{}, {y.list(Ints(y.rank())), y.shape()}).value();
  }
  return patch.giving(results);
}

// The values whose sizes depend on the inputs' elements, and so may turn out to be 0.
std::unordered_set<const Value*> sized_by_elements(const Graph& graph) {
  std::unordered_set<const Value*> data(graph.inputs().begin(), graph.inputs().end());
  std::unordered_set<const Value*> sized;
  for (const Node& node : graph.nodes()) {
    const bool measures = reads_only_shape(node);
    bool is_data = false;
    bool is_sized = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool reads_data = data.contains(node.inputs[i]);
      const bool sizes = node.op.schema().is_sized_by(i) || node.op.as<ControlFlow>() != nullptr;
      is_data = is_data || (reads_data && !measures);
      is_sized = is_sized || sized.contains(node.inputs[i]) || (reads_data && sizes);
    }
    for (const Value* output : node.outputs) {
      if (is_data || is_sized) data.insert(output);
      if (is_sized && !output->type.is_static()) sized.insert(output);
    }
  }
  return sized;
}

// The engine moves arithmetic ahead of a broadcast, and on the way makes a size of 0 into 1. It
// sees through a reshape, but not through a Gather.
std::optional<Patch> keep_empty_broadcast(const Node& node) {
  Patch patch(node);
  const Term y(patch, patch.add(node.op, node.inputs));
  return patch.giving({y.unsqueeze({0}).gather(0, y.integer(0)).value()});
}

}  // namespace

void repair_convolutions_for_openvino(Graph& graph, const Target& target) {
  repair(graph, target,
         {{"pad_ahead", {"Conv"}, pad_ahead},
          {"keep_pad_apart", {"ConvTranspose"}, keep_pad_apart},
          {"add_idle_channel", {"Conv"}, add_idle_channel}});
}

void repair_for_openvino(Graph& graph, const Target& target) {
  apply_rules(graph, {{"keep_whole_quotients", {"Div"}, keep_whole_quotients}});
  repair(graph, target,
         {{"multiply_by_one_weight", {"MatMul"}, multiply_by_one_weight},
          {"keep_channels_from_matmul",
           {"Add", "Div", "Mul", "PRelu", "Sub"},
           keep_channels_from_matmul},
          {"repeat_in_plain_layout", {"Concat", "Expand", "Tile"}, repeat_in_plain_layout}});
  separate_fused_blocks(graph, target);
  const std::unordered_set<const Value*> sized = sized_by_elements(graph);
  const auto may_be_empty = [&](const Node& node) {
    return sized.contains(node.output()) ? keep_empty_broadcast(node) : std::nullopt;
  };
  repair(graph, target,
         {{"keep_empty_broadcast", {"ConstantOfShape", "Expand"}, may_be_empty},
          {"raise_threshold", {"NonMaxSuppression"}, raise_threshold},
          {"zero_empty_regions", {"RoiAlign"}, zero_empty_regions},
          {"keep_infinite_extremes", {"ReduceMax", "ReduceMin"}, keep_infinite_extremes},
          {"hide_false_norm", {"ReduceMean", "ReduceSum"}, hide_false_norm},
          {"keep_softplus_tail", {"Softplus"}, keep_softplus_tail},
          {"crop_after_padding", {"Pad"}, crop_after_padding},
          {"capture_copies", {"If", "Loop"}, capture_copies},
          {"copy_dynamic_results", {"If", "Loop"}, copy_dynamic_results},
          {"crop_to_indices", {"GatherElements"}, crop_to_indices}});
}

}  // namespace ferrule
