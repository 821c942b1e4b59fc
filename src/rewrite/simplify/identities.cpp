// Nodes that do nothing, and pairs that one node can do.
#include <algorithm>
#include <utility>

#include "ir/node_type.h"
#include "ops/conv.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/resize.h"
#include "ops/unary.h"
#include "rewrite/simplify/simplify.h"

namespace ferrule {
namespace {

bool is_all(const Value* value, double number) {
  return value->constant && std::ranges::all_of(read_as<double>(value->constant),
                                                [number](double x) { return x == number; });
}

bool keeps_shape(const Node& node) {
  const TensorType& x = node.input(0)->type;
  return x.is_static() && node.output()->type.is_static() &&
         x.shape() == node.output()->type.shape();
}

bool does_nothing(const Node& node) {
  const Value* x = node.input(0);
  if (node.outputs.size() > 1) return false;
  if (node.op.name() == "Identity") return true;
  if (node.op.name() == "Concat") return node.inputs.size() == 1;
  if (const auto* cast = node.op.as<Cast>()) return cast->to == x->type.dtype;
  if (const auto* op = node.op.as<Transpose>()) {
    return op->permutation(x->type.rank()) == iota(x->type.rank());
  }
  if (node.op.as<Pad>() != nullptr) return is_all(node.input(1), 0);
  if (const auto* op = node.op.as<Resize>()) {
    return op->coordinates != Resize::TfCropAndResize && node.input(3) == nullptr &&
           node.input(2) != nullptr && is_all(node.input(2), 1);
  }
  if (!node.op.is_view() || node.is_sized_by_data() || !keeps_shape(node)) return false;
  const std::vector<Tensor> constants = node.constants();
  const bool known =
      std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant_or_omitted);
  return known &&
         node.op.view(Layout::row_major(x->type.shape()), Inputs(constants), 0).is_row_major();
}

std::optional<Patch> drop_identity(const Node& node) {
  if (node.inputs.empty() || !does_nothing(node)) return std::nullopt;
  return Patch(node).giving({node.input(0)});
}

std::optional<Patch> merge_transposes(const Node& node) {
  const auto* first = node.input(0)->produced_by<Transpose>();
  if (first == nullptr) return std::nullopt;
  const size_t rank = node.input(0)->type.rank();
  const Ints inner = first->permutation(rank);
  Ints both = node.op.as<Transpose>()->permutation(rank);
  for (int64_t& axis : both) axis = inner[axis];
  return replace(node, Transpose{both}, {node.input(0)->producer->input(0)});
}

// Zeros around the spatial axes are what a convolution's own padding is, without the copy.
std::optional<Patch> merge_pad_into_conv(const Node& node) {
  const auto* op = node.input(0)->produced_by<Pad>();
  if (op == nullptr || op->mode != Pad::Constant) return std::nullopt;
  const Node& pad = *node.input(0)->producer;
  Conv conv = *node.op.as<Conv>();
  if (pad.is_sized_by_data() || (pad.input(2) != nullptr && !is_all(pad.input(2), 0)) ||
      conv.window.auto_pad == Window::SameUpper || conv.window.auto_pad == Window::SameLower) {
    return std::nullopt;
  }
  const size_t rank = node.input(0)->type.rank();
  const std::vector<Tensor> constants = pad.constants();
  const Ints amounts = Pad::amounts(rank, Inputs(constants).ints(1), Inputs(constants).ints(3));
  if (std::exchange(conv.window.auto_pad, Window::NotSet) == Window::Valid)
    conv.window.pads.clear();
  conv.window.pads.resize(2 * (rank - 2));
  auto own = conv.window.pads.begin();
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i] < 0 || (i % rank < 2 && amounts[i] != 0)) return std::nullopt;
    if (i % rank >= 2) *own++ += amounts[i];
  }
  return replace(node, conv, {pad.input(0), node.input(1), node.input(2)});
}

}  // namespace

std::vector<Rule> identity_rules() {
  return {{"drop_identity", {}, drop_identity},
          {"merge_transposes", {"Transpose"}, merge_transposes}};
}

std::vector<Rule> padding_rules() {
  return {{"merge_pad_into_conv", {"Conv"}, merge_pad_into_conv}};
}

}  // namespace ferrule
