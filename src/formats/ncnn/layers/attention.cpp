// ncnn's MultiHeadAttention, which holds the four projections around the attention itself.
// Exporters split and join the heads in many ways, so the nodes between are not matched but run, on
// the positions of the elements.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "formats/ncnn/layers/layers.h"
#include "ir/node_type.h"
#include "ops/binary.h"
#include "ops/gather.h"
#include "ops/matmul.h"

namespace ferrule::ncnn {
namespace {

// Element i of some value is `factor` times element positions[i] of `source`.
struct Trace {
  const Value* source;
  Tensor positions{};
  double factor = 1;
};

bool only_moves(const Node& node) {
  return (node.op.is_view() || node.op.as<Gather>() != nullptr) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant_or_omitted);
}

std::optional<double> factor_of(const Node& node) {
  const auto* op = node.op.as<Binary>();
  if (op == nullptr || node.input(1)->constant.size() != 1) return std::nullopt;
  const auto number = read_scalar<double>(node.input(1)->constant);
  if (op->kind == Binary::Mul) return number;
  return op->kind == Binary::Div ? std::optional(1 / number) : std::nullopt;
}

// The steps back to a value that is computed, last step first.
std::vector<const Value*> steps_to(const Value* value) {
  std::vector<const Value*> steps{value};
  while (const Node* node = steps.back()->producer) {
    if (!only_moves(*node) && !factor_of(*node)) break;
    steps.push_back(node->input(0));
  }
  return steps;
}

std::optional<Trace> trace(const std::vector<const Value*>& steps) {
  if (!std::ranges::all_of(steps, [](const Value* x) { return x->type.is_static(); })) {
    return std::nullopt;
  }
  Trace found{steps.back(), Tensor(DType::Int32, steps.back()->type.shape())};
  const std::span<int32_t> first = found.positions.values<int32_t>();
  std::iota(first.begin(), first.end(), 0);
  for (size_t i = steps.size() - 1; i-- > 0;) {
    const Node& node = *steps[i]->producer;
    if (const std::optional<double> factor = factor_of(node)) {
      found.factor *= *factor;
      found.positions = found.positions.reshaped(steps[i]->type.shape());
      continue;
    }
    std::vector<Tensor> inputs = node.constants();
    inputs[0] = found.positions;
    const auto which = std::ranges::find(node.outputs, steps[i]) - node.outputs.begin();
    found.positions = node.op.run(inputs, node.outputs.size())[which];
  }
  return found;
}

// The heads of queries, keys or values: [..., tokens, depth].
struct Heads {
  explicit Heads(const Shape& shape)
      : count(ferrule::product(shape, 0, shape.size() - 2)),
        tokens(shape[shape.size() - 2]),
        depth(shape.back()) {}

  // Where a token has this of the columns of all heads.
  int64_t at(int64_t token, int64_t column) const {
    return (column / depth * tokens + token) * depth + column % depth;
  }
  int64_t width() const { return count * depth; }

  int64_t count, tokens, depth;
};

// These columns of a linear layer, as ncnn wants a projection.
std::vector<Weights> weights_of(const Linear& linear, const Ints& columns) {
  const Tensor picks = int_list(columns);
  const Tensor bias = linear.bias ? linear.bias.reshaped({linear.outputs()})
                                  : Tensor::zeros(DType::Float32, {linear.outputs()});
  return {{compute(Gather{linear.transposed ? 0 : 1}, {linear.matrix, picks}), Weights::Tagged,
           linear.transposed ? Ints{} : Ints{1, 0}},
          {compute(Gather{}, {bias, picks})}};
}

struct Projection {
  Linear linear;
  Ints columns;
  double factor;
};

// If each token of the heads is the same columns of one row of a linear layer.
std::optional<Projection> projection_of(const Value* value) {
  const std::optional<Trace> found = trace(steps_to(value));
  if (!found || found->source->producer == nullptr) return std::nullopt;
  const std::optional<Linear> linear = as_linear(*found->source->producer);
  const Heads heads(value->type.shape());
  if (!linear || element_count(found->source->type.shape()) != heads.tokens * linear->outputs()) {
    return std::nullopt;
  }
  const std::span<const int32_t> positions = found->positions.values<int32_t>();
  Ints columns;
  for (int64_t c = 0; c < heads.width(); ++c) {
    const int64_t column = columns.emplace_back(positions[heads.at(0, c)]);
    for (int64_t token = 0; token < heads.tokens; ++token) {
      if (positions[heads.at(token, c)] != token * linear->outputs() + column) return std::nullopt;
    }
  }
  return Projection{*linear, columns, found->factor};
}

bool joins_heads(const Trace& found, int64_t width) {
  const Heads heads(found.source->type.shape());
  const std::span<const int32_t> positions = found.positions.values<int32_t>();
  if (found.factor != 1 || width != heads.width() ||
      std::ssize(positions) != heads.tokens * width) {
    return false;
  }
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (positions[i] != heads.at(i / width, i % width)) return false;
  }
  return true;
}

// Whether queries, keys and values have the heads of the result, and the mask those or none.
bool has_plain_heads(const Node& node) {
  const Shape result = node.output()->type.shape();
  const Heads heads(result);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.input(i) == nullptr) continue;
    if (!node.input(i)->type.is_static()) return false;
    Shape shape = node.input(i)->type.shape();
    shape.insert(shape.begin(), {1, 1});
    const Heads own(shape);
    const bool fits = i == 3 ? own.count == heads.count || own.count == 1
                             : own.count == heads.count && own.depth == heads.depth;
    if (!fits || (i == 0 && own.tokens != heads.tokens)) return false;
  }
  return true;
}

}  // namespace

std::optional<Array> fuse_attention(const Site& site, const Linear& last) {
  const std::vector<const Value*> steps = steps_to(last.x);
  const auto* op = steps.back()->produced_by<MultiHeadAttention>();
  const std::optional<Trace> joined = op != nullptr ? trace(steps) : std::nullopt;
  if (!joined || !joins_heads(*joined, last.inputs())) return std::nullopt;
  const Node& node = *joined->source->producer;
  if (!has_plain_heads(node) || op->safe_softmax) return std::nullopt;
  std::vector<Projection> projections;
  for (const size_t i : {0, 1, 2}) {
    const std::optional<Projection> found = projection_of(node.input(i));
    if (!found) return std::nullopt;
    projections.push_back(*found);
  }
  const auto& [query, key, value] = std::tie(projections[0], projections[1], projections[2]);
  const auto scale = static_cast<float>(op->scale * query.factor * key.factor);
  if (value.factor != 1 || query.linear.inputs() != last.outputs() || !std::isnormal(scale)) {
    return std::nullopt;
  }
  const Heads heads(node.output()->type.shape());
  const int64_t keys = Heads(node.input(1)->type.shape()).tokens;
  Layer layer{"MultiHeadAttention",
              {{0, heads.width()},
               {1, heads.count},
               {2, heads.width() * last.outputs()},
               {3, key.linear.inputs()},
               {4, value.linear.inputs()},
               {5, node.input(3) != nullptr},
               {6, scale}}};
  Blobs bottoms;
  for (const Projection& each : projections) {
    const int64_t tokens = bottoms.empty() ? heads.tokens : keys;
    bottoms.push_back(site.array_of(each.linear.x).as({tokens, each.linear.inputs()}));
    std::ranges::move(weights_of(each.linear, each.columns), std::back_inserter(layer.weights));
  }
  std::ranges::move(weights_of(last, iota(last.outputs())), std::back_inserter(layer.weights));
  if (bottoms == Blobs(3, bottoms[0])) bottoms.resize(1);
  if (node.input(3) != nullptr) {
    const Array mask = site.array_of(node.input(3));
    const Sizes dims = with_rank(mask.dims, mask.rank() + 2);
    const Size count = product(dims, 0, mask.rank());
    const Sizes whole{count, heads.tokens, keys};
    bottoms.push_back(expand(mask.reshaped({count, dims[mask.rank()], dims.back()}), whole)
                          .as(count == 1 ? Sizes{heads.tokens, keys} : whole));
  }
  const Sizes shape{heads.tokens, last.outputs()};
  return site.assembler.add(layer, bottoms, shape, shape);
}

}  // namespace ferrule::ncnn
