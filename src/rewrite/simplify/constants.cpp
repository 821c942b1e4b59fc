// Computing at load what does not depend on the inputs' data.
#include <algorithm>

#include "core/check.h"
#include "ir/node_type.h"
#include "ops/control_flow.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "rewrite/simplify/simplify.h"

namespace ferrule {
namespace {

// How much larger folding may make the constants, for one node and for a graph. Anchors, masks and
// position tables fit; beyond it a node stays, and runs with the rest.
constexpr int64_t kNodeGrowth = int64_t{16} << 20;
constexpr int64_t kGraphGrowth = int64_t{256} << 20;

// The bytes that folding would add: the outputs, less the inputs that go with the node.
int64_t growth_of(const Node& node) {
  int64_t bytes = 0;
  for (const Value* output : node.outputs) {
    if (!output->type.is_static()) {
      // Sized by data: at worst, as for NonZero, the coordinates of every element.
      const Tensor& x = node.input(0)->constant;
      bytes += x.size() * static_cast<int64_t>((x.rank() + 1) * sizeof(int64_t));
      continue;
    }
    bytes +=
        element_count(output->type.shape()) * static_cast<int64_t>(size_of(output->type.dtype));
  }
  for (const Value* input : node.inputs) {
    if (input != nullptr && input->sole_user() != nullptr) {
      bytes -= static_cast<int64_t>(input->constant.bytes());
    }
  }
  return bytes;
}

struct FoldConstants {
  int64_t budget = kGraphGrowth;

  std::optional<Patch> operator()(const Node& node) {
    if (!std::ranges::all_of(node.inputs, is_constant_or_omitted)) return std::nullopt;
    // Neither the time that a body takes nor the size of what it gives is known ahead.
    if (node.op.as<ControlFlow>() != nullptr) return std::nullopt;
    // Quantized weights stay quantized: that is how an engine learns that it may compute in INT8.
    if (node.op.as<Dequantize>() != nullptr) return std::nullopt;
    const int64_t growth = growth_of(node);
    if (growth > std::min(kNodeGrowth, budget)) return std::nullopt;
    budget -= growth;
    try {
      Patch patch(node);
      Values results;
      for (Tensor& result : node.op.run(node.constants(), node.outputs.size())) {
        results.push_back(patch.constant(std::move(result)));
      }
      return patch.giving(results);
    } catch (const std::exception&) {
      rethrow_in(to_string(node));
    }
  }
};

// Shape arithmetic whose result is all numbers, though it may have passed through names.
std::optional<Patch> fold_shape_arithmetic(const Node& node) {
  const TensorType& type = node.output()->type;
  const std::optional<Ints> values = type.elements ? known_values(*type.elements) : std::nullopt;
  if (!values || node.outputs.size() > 1) return std::nullopt;
  Patch patch(node);
  return patch.giving({patch.constant(Tensor::of(type.shape(), *values).cast(type.dtype))});
}

// A computed shape with one dynamic dimension is a constant with -1 there, so its arithmetic can
// go.
std::optional<Patch> fold_reshape_target(const Node& node) {
  const std::optional<Dims>& wanted = node.input(1)->type.elements;
  if (!wanted) return std::nullopt;
  Ints shape;
  for (const Dim& dim : *wanted) shape.push_back(dim.known() ? dim.value() : -1);
  if (std::ranges::count(shape, -1) != 1 || std::ranges::count(shape, 0) != 0) return std::nullopt;
  Patch patch(node);
  return patch.giving({patch.add(Reshape{}, {node.input(0), patch.ints(shape)})});
}

}  // namespace

std::vector<Rule> constant_rules() {
  return {{"fold_constants", {}, FoldConstants{}},
          {"fold_shape_arithmetic", {}, fold_shape_arithmetic},
          {"fold_reshape_target", {"Reshape"}, fold_reshape_target}};
}

}  // namespace ferrule
