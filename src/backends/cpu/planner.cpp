#include "backends/cpu/planner.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backends/cpu/passes/bf16.h"
#include "backends/cpu/steps/copy.h"
#include "backends/cpu/steps/quantized.h"
#include "backends/cpu/steps/reference.h"
#include "backends/cpu/steps/views.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "ir/node_type.h"
#include "ops/quantize.h"
#include "ops/slice.h"
#include "rewrite/precision/precision.h"

namespace ferrule::cpu {
namespace {

std::map<std::string_view, NodePlanner>& node_planners() {
  static std::map<std::string_view, NodePlanner> planners;
  return planners;
}

bool is_empty(const Value* value) {
  return value != nullptr && element_count(value->type.shape()) == 0;
}

// An empty list of axes or the like is no obstacle.
bool has_empty_data(const Node& node) {
  const Schema schema = node.op.schema();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_empty(node.inputs[i]) && !schema.is_sized_by(i)) return true;
  }
  return std::ranges::any_of(node.outputs, is_empty);
}

bool dequantizes_constant(const Node& node) {
  return node.op.as<Dequantize>() != nullptr &&
         std::ranges::all_of(node.inputs, is_constant_or_omitted);
}

size_t bytes_of(DType dtype, const Shape& shape) { return element_count(shape) * size_of(dtype); }

}  // namespace

PlannerRegistration::PlannerRegistration(std::initializer_list<std::string_view> ops,
                                         NodePlanner plan) {
  for (const std::string_view op : ops) node_planners().emplace(op, plan);
}

std::optional<int64_t> pitch_of(const Layout& layout, const Ints& order, size_t inner) {
  const Layout ordered = layout.permuted(order);
  const size_t outer = order.size() - inner;
  const int64_t rows = product(ordered.shape, 0, outer);
  const int64_t columns = product(ordered.shape, outer, order.size());
  const std::optional<Layout> matrix = ordered.reshaped({rows, columns});
  if (!matrix || (columns > 1 && matrix->strides[1] != 1)) return std::nullopt;
  return rows > 1 ? matrix->strides[0] : columns;
}

Planner::Planner(Resources& resources, Graph graph)
    : resources_(resources), graph_(std::move(graph)), bf16_gemms_(take_bf16_gemms(graph_)) {
  if (!allows_int16()) return;
  for (const Node& node : graph_.nodes()) {
    // Attention adds its mask in float32, whatever that holds.
    if (node.op.name() == "MultiHeadAttention" || bears_rounding(node)) int16_gemms_.insert(&node);
  }
}

Numbers Planner::numbers_of(const Node& node) const {
  if (int16_gemms_.contains(&node)) return Numbers::Int16;
  return bf16_gemms_.contains(&node) ? Numbers::BFloat16 : Numbers::Float32;
}

const View& Planner::bind(const Value* value, View view) {
  tenants_.emplace(view.buffer, value);
  return views_[value] = std::move(view);
}

int32_t Planner::add_buffer(Buffer buffer, size_t bytes) {
  parts_.buffers.push_back(std::move(buffer));
  lifetimes_.push_back({bytes, now_, now_});
  return static_cast<int32_t>(parts_.buffers.size() - 1);
}

View Planner::view(const Value* value) {
  if (views_.contains(value)) return views_[value];
  if (qview_.contains(value)) {
    bind(value, decode(*this, value));
  } else if (bypassed_.contains(value->producer)) {
    plan_reference(*this, *value->producer);
  } else {
    bind(value, View{table(value->constant).buffer, value->type.dtype,
                     Layout::row_major(value->type.shape())});
  }
  return views_[value];
}

const QuantizedView* Planner::qview(const Value* value) const {
  const auto found = qview_.find(value);
  return found != qview_.end() ? &found->second : nullptr;
}

View Planner::allocate(DType dtype, const Shape& shape, const Ints& order) {
  return {add_buffer({}, bytes_of(dtype, shape)), dtype, Layout::dense(shape, order)};
}

View Planner::place(const Value* value, const Ints& order) {
  return bind(value, find_place(value, order, 0));
}

View Planner::place_joined(const Value* value, const Ints& order) {
  const auto found = reserved_.find(value);
  return found != reserved_.end() ? bind(value, found->second.whole) : place(value, order);
}

View Planner::find_place(const Value* value, const Ints& order, int depth) {
  // Concats within Concats are followed by recursion, which the stack must hold.
  constexpr int kDeepest = 256;
  const Shape shape = value->type.shape();
  for (size_t i = 0; i < value->users.size() && depth < kDeepest; ++i) {
    const auto* concat = value->users[i]->op.as<Concat>();
    if (concat == nullptr ||
        static_cast<int64_t>(normalize_axis(concat->axis, shape.size())) != order.back()) {
      continue;
    }
    const auto& [whole, starts] = reserve(*value->users[i], order, depth + 1);
    const Layout share =
        whole.layout.sliced(order.back(), starts[value->user_inputs[i]], shape[order.back()]);
    if (pitch_of(share, order, 1)) return whole.with(share);
  }
  return allocate(value->type.dtype, shape, order);
}

const Planner::Reservation& Planner::reserve(const Node& concat, const Ints& order, int depth) {
  const Value* joined = concat.output();
  if (const auto found = reserved_.find(joined); found != reserved_.end()) return found->second;
  Reservation made{find_place(joined, order, depth), {0}};
  for (const Value* input : concat.inputs)
    made.starts.push_back(made.starts.back() + input->type.dims[order.back()].value());
  tenants_.emplace(made.whole.buffer, joined);
  return reserved_[joined] = std::move(made);
}

bool Planner::place_over(const Value* value, const Ints& order, const Value* addend,
                         const Node& sum) {
  const View room = view(addend);
  const auto joins = [](const Node* user) { return user->op.as<Concat>() != nullptr; };
  if (parts_.buffers[room.buffer].space != Buffer::Arena || room.shape() != value->type.shape() ||
      lifetimes_[room.buffer].bytes != bytes_of(room.dtype, room.shape()) ||
      !room.layout.permuted(order).is_row_major() || std::ranges::any_of(value->users, joins)) {
    return false;
  }
  const auto is_over = [&](const Node* user) {
    const auto found = planned_at_.find(user);
    return user == &sum || (found != planned_at_.end() && found->second < now_);
  };
  const auto [first, last] = tenants_.equal_range(room.buffer);
  const bool is_spent = std::all_of(first, last, [&](const auto& tenant) {
    return tenant.second->output_count == 0 && std::ranges::all_of(tenant.second->users, is_over);
  });
  if (!is_spent) return false;
  tenants_.erase(room.buffer);
  bind(value, room);
  return true;
}

View Planner::dense(const View& source, const Ints& order) {
  if (source.layout.permuted(order).is_row_major()) return source;
  View copy = allocate(source.dtype, source.shape(), order);
  add_copy(*this, source, copy);
  return copy;
}

Matrix Planner::matrix(const View& source, const Ints& order, size_t inner) {
  const View usable = pitch_of(source.layout, order, inner) ? source : dense(source, order);
  return {address(usable), *pitch_of(usable.layout, order, inner)};
}

ResultMatrix Planner::result_matrix(const View& result, const Ints& order, size_t inner) {
  const std::optional<int64_t> pitch = pitch_of(result.layout, order, inner);
  if (!pitch) fail<Error>("internal error: a result does not have the axis order {}", order);
  return ResultMatrix({address(result), *pitch});
}

Address Planner::floats(const Value* value) {
  return value == nullptr ? Address{} : address(dense(view(value), iota(value->type.rank())));
}

Address Planner::table(const Tensor& tensor) {
  const std::shared_ptr<void> memory(tensor.owner(), const_cast<void*>(tensor.data()));
  if (tensor.owner().use_count() <= 2) count_bytes(tensor.bytes());
  return {add_buffer({Buffer::Constant, 0, memory}, 0)};
}

Address Planner::zeros(int64_t count) {
  if (count > zero_count_) {
    zero_count_ = round_up(count, 512);
    zeros_ = table(Tensor::zeros(DType::Float32, {zero_count_}));
  }
  return zeros_;
}

Layout Planner::layout_of(const Value* value) {
  Layout layout = value->constant ? Layout::row_major(value->type.shape()) : view(value).layout;
  layout.offset = 0;
  return layout;
}

Address Planner::packed(const Value* value, const std::string& format, int64_t size, int64_t parts,
                        const Pack& pack) {
  if (Tensor weights = value->constant) {
    const auto fill = [&](float* packed) {
      for (int64_t part = 0; part < parts; ++part)
        pack(weights.values<float>().data(), packed, part);
    };
    return packed(weights, format, size, fill);
  }
  const Address source = address(view(value));
  const Address target = allocate_floats(size);
  add_step("pack", 0, [=](const Frame& frame) {
    std::memset(frame.floats(target), 0, size * sizeof(float));
    frame.team.parallel_for(
        parts, [&](int64_t part, int) { pack(frame.floats(source), frame.floats(target), part); });
  });
  return target;
}

Address Planner::packed(const Tensor& constant, const std::string& format, int64_t size,
                        const std::function<void(float*)>& fill) {
  const std::string key = text("{} of {}", format, constant.shape());
  const std::shared_ptr<void> memory = resources_.weights.get(constant, key, size, fill);
  parts_.weights.add(memory.get(), size * static_cast<int64_t>(sizeof(float)));
  return {add_buffer({Buffer::Constant, 0, memory}, 0)};
}

Address Planner::address(const View& view) {
  lifetimes_[view.buffer].last = now_;
  return {view.buffer, view.layout.offset * static_cast<int64_t>(size_of(view.dtype))};
}

void Planner::absorb(const Node& node) {
  if (&node == current_) return;
  planned_at_[&node] = now_;
  layer_.shape = node.output()->type.shape();
  layer_.ops += text("+{}", node.op.name());
}

void Planner::add_step(std::string_view kernel, double flops, std::function<void(const Frame&)> run,
                       size_t scratch_bytes) {
  const bool continues = layer_.kernel == kernel;
  layer_.kernel = kernel;
  layer_.flops = flops;
  parts_.steps.push_back({layer_, std::move(run), continues});
  parts_.weights.end_step();
  parts_.scratch_bytes = std::max(parts_.scratch_bytes, Workspace::aligned(scratch_bytes));
}

void Planner::plan_node(const Node& node) {
  layer_ = {node.name, std::string(node.op.name()), "", node.output()->type.shape()};
  current_ = &node;
  if (dequantizes_constant(node)) {
    bypassed_.insert(&node);
    return;
  }
  if (!has_empty_data(node)) {
    if (tabulate(*this, node)) return;
    if (node.op.is_view()) return plan_view(*this, node);
    const auto found = node_planners().find(node.op.name());
    if (found != node_planners().end() && found->second(*this, node)) return;
  }
  plan_reference(*this, node);
}

// If the Runtime holds the only copy of a weight, it is gone before the next one is packed.
void Planner::release_constants(const Node& node) {
  for (Value* input : node.inputs) {
    if (input == nullptr || input->output_count > 0) continue;
    if (++uses_planned_[input] < input->users.size()) continue;
    input->constant = Tensor();
    if (bypassed_.contains(input->producer)) release_constants(*input->producer);
  }
}

// A result that fills its buffer in row-major order is computed straight into the caller's tensor.
void Planner::plan_output(size_t index, const Value* value) {
  layer_ = {graph_.outputs()[index].name, "output", "", value->type.shape()};
  const View result = view(value);
  const size_t bytes = bytes_of(result.dtype, result.shape());
  parts_.outputs.push_back({result.dtype, result.shape()});
  const Buffer output{Buffer::Output, index};
  if (parts_.buffers[result.buffer].space == Buffer::Arena && result.layout.is_row_major() &&
      lifetimes_[result.buffer].bytes == bytes) {
    parts_.buffers[result.buffer] = output;
    lifetimes_[result.buffer].bytes = 0;
    return;
  }
  add_copy(*this, result, {add_buffer(output, 0), result.dtype, Layout::row_major(result.shape())});
}

Plan::Parts Planner::finish() && {
  for (size_t i = 0; i < graph_.inputs().size(); ++i) {
    const Value* input = graph_.inputs()[i];
    bind(input, View{add_buffer({Buffer::Input, i}, 0), input->type.dtype,
                     Layout::row_major(input->type.shape())});
  }
  for (const Node& node : graph_.nodes()) {
    try {
      if (planned_at_.emplace(&node, now_).second) plan_node(node);
    } catch (const std::exception&) {
      rethrow_in(to_string(node));
    }
    if (!bypassed_.contains(&node)) release_constants(node);
    ++now_;
  }
  for (size_t i = 0; i < graph_.outputs().size(); ++i) plan_output(i, graph_.outputs()[i].value);
  const ArenaLayout arena = lay_out_arena(lifetimes_);
  for (size_t i = 0; i < parts_.buffers.size(); ++i) {
    if (parts_.buffers[i].space == Buffer::Arena) parts_.buffers[i].place = arena.offsets[i];
  }
  parts_.arena_bytes = arena.bytes;
  parts_.buffers.shrink_to_fit();
  parts_.steps.shrink_to_fit();
  return std::move(parts_);
}

}  // namespace ferrule::cpu
