#include "backends/cpu/steps/reference.h"

#include <algorithm>

#include "core/check.h"
#include "ops/binary.h"
#include "ops/unary.h"

namespace ferrule::cpu {
namespace {

// A row-major tensor in a buffer, or an omitted input.
struct Slot {
  Address address{};
  DType dtype = DType::Float32;
  Shape shape{};
};

std::vector<Tensor> tensors_of(const Frame& frame, const std::vector<Slot>& slots) {
  std::vector<Tensor> tensors;
  tensors.reserve(slots.size());
  for (const Slot& slot : slots) {
    const bool present = slot.address.buffer >= 0;
    tensors.push_back(present ? Tensor::view(frame.memory(slot.address), slot.dtype, slot.shape)
                              : Tensor());
  }
  return tensors;
}

// An operator that works element by element can take the axes in the order in which its data lie.
std::optional<Ints> order_for(Planner& planner, const Node& node) {
  if (node.op.as<Unary>() == nullptr && node.op.as<Binary>() == nullptr &&
      node.op.as<Where>() == nullptr && node.op.as<Clip>() == nullptr) {
    return std::nullopt;
  }
  const Shape shape = node.output()->type.shape();
  const auto is_higher = [&](const Value* x) {
    return x != nullptr && x->type.rank() > shape.size();
  };
  if (std::ranges::any_of(node.inputs, is_higher)) return std::nullopt;
  for (const Value* input : node.inputs) {
    if (input != nullptr && !input->constant && input->type.shape() == shape)
      return planner.view(input).layout.order();
  }
  return std::nullopt;
}

}  // namespace

void plan_reference(Planner& planner, const Node& node) {
  const std::optional<Ints> shared = order_for(planner, node);
  const auto order_of = [&](const Value* value) {
    return shared.value_or(iota(value->type.rank()));
  };
  const auto slot_of = [&](View view, const Ints& order) {
    Shape shape = view.shape();
    shape.insert(shape.begin(), order.size() - shape.size(), 1);
    view = planner.dense(shape == view.shape() ? view : view.with(view.layout.split_into(shape)),
                         order);
    return Slot{planner.address(view), view.dtype, view.layout.permuted(order).shape};
  };
  std::vector<Slot> inputs;
  for (const Value* input : node.inputs)
    inputs.push_back(input == nullptr ? Slot{} : slot_of(planner.view(input), order_of(input)));
  std::vector<Slot> outputs;
  for (const Value* output : node.outputs) {
    planner.bind(output,
                 planner.allocate(output->type.dtype, output->type.shape(), order_of(output)));
    outputs.push_back(slot_of(planner.view(output), order_of(output)));
  }
  planner.add_step("reference", 0,
                   [op = node.op, where = to_string(node), inputs, outputs](const Frame& frame) {
                     try {
                       const std::vector<Tensor> given = tensors_of(frame, inputs);
                       std::vector<Tensor> results = tensors_of(frame, outputs);
                       op.evaluate(Inputs(given), results);
                     } catch (const std::exception&) {
                       rethrow_in(where);
                     }
                   });
}

}  // namespace ferrule::cpu
