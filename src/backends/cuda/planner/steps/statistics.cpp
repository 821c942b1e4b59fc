// Pools, reductions, softmax and norms.
#include <algorithm>

#include "backends/cuda/planner/demand.h"
#include "backends/cuda/planner/steps/epilogue.h"
#include "backends/cuda/planner/steps/steps.h"
#include "ops/adaptive_pool.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace ferrule::cuda {
namespace {

static_assert(int{Reduction::LogSumExp} == Reduce::LogSumExp && int{Pooling::Lp} == Pool::Lp);

void add_reduction(Planner& planner, const Node& node, const Ints& axes, Reduction kernel) {
  View x = planner.view(node.input(0));
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  const Value* result = node.output();
  const bool keeps_shape = shape == result->type.shape();
  if (!keeps_shape || std::ranges::count(axes, x.lanes.axis) > 0) x.lanes = {};
  const Ints order = x.lanes ? with_innermost(x.layout.order(), x.lanes.axis) : x.layout.order();
  const View y = keeps_shape ? planner.place(result, order, x.lanes)
                             : planner.allocate(demanded_storage(result), shape, order);
  planner.bind(result, y);
  kernel.x = (y.lanes ? x.widened() : x).array();
  kernel.y = y.widened().array();
  kernel.scratch = planner.scratch(kernel.scratch_bytes());
  planner.add(kernel);
}

// With the axes from `first` on as one, which takes a copy if strides cannot say it.
View flattened(Planner& planner, const View& view, size_t first) {
  Shape shape = view.shape();
  shape.resize(first);
  shape.push_back(view.layout.size() / element_count(shape));
  if (const std::optional<Layout> layout = view.layout.reshaped(shape)) return view.with(*layout);
  const View copy = planner.allocate(view.storage, shape, iota(shape.size()));
  planner.copy(view, copy);
  return copy;
}

// A sum that nothing has computed yet is made as the norm reads its terms.
bool norm_takes_sum(Planner& planner, const Node& node, NormalizeRows& kernel, Ints& order) {
  const Value* input = node.input(0);
  const Formula* pending = planner.pending(input);
  if (pending == nullptr || !pending->is_only(Function::Add) || pending->inputs().size() != 2 ||
      pending->rounding) {
    return false;
  }
  order = with_innermost(pending->order(), input->type.rank() - 1);
  kernel.x = pending->inputs()[0].array();
  kernel.residual = pending->inputs()[1].array();
  if (input->sole_user() == nullptr) kernel.sum = planner.place(input, order).array();
  planner.absorb(*input->producer);
  return true;
}

}  // namespace

void plan_pool(Planner& planner, const Node& node) {
  const auto* adaptive = node.op.as<AdaptivePool>();
  const Pool op = adaptive == nullptr
                      ? *node.op.as<Pool>()
                      : Pool{adaptive->kind == AdaptivePool::Max ? Pool::Max : Pool::Average,
                             adaptive->is_global()};
  const Shape shape = node.input(0)->type.shape();
  if (op.global && op.kind != Pool::Lp) {
    const Ints all = iota(shape.size());
    return add_reduction(planner, node, {all.begin() + 2, all.end()},
                         {.kind = op.kind == Pool::Max ? Reduction::Max : Reduction::Mean});
  }
  const View x = planner.image(node.input(0));
  const View y = planner.place(node.output(), channels_last(shape.size()), x.lanes);
  Pooling kernel{(y.lanes ? x.widened() : x).array(),
                 y.widened().array(),
                 static_cast<Pooling::Kind>(op.kind),
                 adaptive != nullptr,
                 op.count_include_pad,
                 static_cast<int>(op.p)};
  if (adaptive == nullptr) std::ranges::transform(op.axes(shape), kernel.window, slide_of);
  planner.add(kernel);
}

void plan_reduction(Planner& planner, const Node& node) {
  const size_t rank = node.input(0)->type.rank();
  if (const auto* op = node.op.as<ArgExtreme>()) {
    return add_reduction(planner, node, normalize_axes({op->axis}, rank),
                         {.kind = op->greatest ? Reduction::ArgMax : Reduction::ArgMin,
                          .select_last_index = op->select_last_index});
  }
  const Reduce& op = *node.op.as<Reduce>();
  add_reduction(planner, node, op.reduced_axes(Inputs(node.constants()).ints(1), rank),
                {.kind = static_cast<Reduction::Kind>(op.kind)});
}

void plan_softmax(Planner& planner, const Node& node) {
  const Softmax& op = *node.op.as<Softmax>();
  const View x = planner.view(node.input(0));
  const View y = planner.place(node.output(), x.layout.order());
  planner.add(SoftmaxLines{x.array(), y.array(),
                           static_cast<int>(normalize_axis(op.axis, x.layout.rank())), op.log});
}

void plan_layer_norm(Planner& planner, const Node& node) {
  const LayerNorm& op = *node.op.as<LayerNorm>();
  const size_t rank = node.input(0)->type.rank();
  const size_t first = normalize_axis(op.axis, rank);
  const auto row = [&](const Value* value) {
    return value != nullptr ? flattened(planner, planner.view(value), 0).array() : Array{};
  };
  NormalizeRows kernel{
      .scale = row(node.input(1)), .bias = row(node.input(2)), .epsilon = op.epsilon};
  Ints order;
  if (first + 1 < rank || !norm_takes_sum(planner, node, kernel, order)) {
    const View x = flattened(planner, planner.view(node.input(0)), first);
    order = with_innermost(x.layout.order(), first);
    kernel.x = x.array();
  }
  const Shape shape(kernel.x.shape, kernel.x.shape + kernel.x.rank);
  const View y = first + 1 == rank
                     ? planner.place(node.output(), order)
                     : planner.allocate(demanded_storage(node.output()), shape, order);
  planner.bind(node.output(), y);
  kernel.y = y.array();
  planner.add(kernel);
}

void plan_group_norm(Planner& planner, const Node& node) {
  const GroupNorm& op = *node.op.as<GroupNorm>();
  const View x = flattened(planner, planner.image(node.input(0)), 2);
  const Value* result = node.output();
  const Activation activation = absorb_activation(planner, result);
  const View y = planner.allocate(demanded_storage(result), x.shape(), channels_last(3));
  planner.bind(result, y);
  NormalizeGroups kernel{x.array(),
                         planner.view(node.input(1)).array(),
                         planner.view(node.input(2)).array(),
                         y.array(),
                         {},
                         op.groups.value_or(x.shape()[1]),
                         op.epsilon,
                         activation};
  kernel.scratch = planner.scratch(kernel.scratch_bytes());
  planner.add(kernel);
}

}  // namespace ferrule::cuda
