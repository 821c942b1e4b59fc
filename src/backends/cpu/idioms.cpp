#include "backends/cpu/idioms.h"

#include <algorithm>
#include <utility>

#include "ir/node_type.h"
#include "ir/patch.h"
#include "ir/pattern.h"
#include "ops/term.h"

namespace ferrule::cpu {
namespace {

bool is_single(const Node& node) { return node.output()->type.dtype == DType::Float32; }

// Before opset 18 exporters have to take it apart. Whole, it runs in a convolution's epilogue.
std::optional<Patch> fuse_mish(const Node& node) {
  Capture x;
  if (!is_single(node) || !match(node, x * op("Tanh", {op("Softplus", {x})}))) return std::nullopt;
  return replace(node, Unary(Unary::Mish), {x});
}

std::optional<Patch> sum_norm(const Node& node) {
  if (!is_single(node)) return std::nullopt;
  Reduce sum = *node.op.as<Reduce>();
  const Reduce::Kind kind = std::exchange(sum.kind, Reduce::Sum);
  Patch patch(node);
  const Term x(patch, node.input(0));
  Values inputs = node.inputs;
  inputs[0] = (kind == Reduce::L1 ? x.apply(Unary::Abs) : x * x).value();
  const Term total(patch, patch.add(sum, inputs));
  return patch.giving({(kind == Reduce::L2 ? total.apply(Unary::Sqrt) : total).value()});
}

}  // namespace

void respell_idioms(Graph& graph) {
  const auto is_untuned = [](const Node& node) {
    return is_one_of(node, {"Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare"});
  };
  if (std::ranges::none_of(graph.nodes(), is_untuned)) return;
  apply_rules(graph, {{"fuse_mish", {"Mul"}, fuse_mish},
                      {"sum_norm", {"ReduceL1", "ReduceL2", "ReduceSumSquare"}, sum_norm}});
}

}  // namespace ferrule::cpu
