#include "backends/cuda/planner/formula.h"

#include <algorithm>

namespace ferrule::cuda {
namespace {

bool is_constant_along(const View& view, size_t axis) {
  return view.layout.strides[axis] == 0 || (view.shape()[axis] == 1 && !view.lanes);
}

}  // namespace

Formula Formula::number(double value, DType dtype) {
  Formula result;
  result.add_instruction({Function::Constant, dtype, {}, value});
  return result;
}

int Formula::add_input(const View& view) {
  const auto is_same = [&](const View& other) { return other.is_same(view); };
  const auto position = std::ranges::find_if(inputs_, is_same) - inputs_.begin();
  if (position == std::ssize(inputs_)) inputs_.push_back(view);
  return static_cast<int>(position);
}

int Formula::add_instruction(const Map::Instruction& instruction) {
  program_.push_back(instruction);
  return Map::kMaxInputs + static_cast<int>(program_.size()) - 1;
}

int Formula::add_formula(const Formula& other) {
  std::array<int, Map::kMaxInputs + Map::kMaxInstructions> numbers{};
  int last = 0;
  for (size_t i = 0; i < other.inputs_.size(); ++i) {
    last = numbers[i] = add_input(other.inputs_[i].broadcast_to(shape_));
  }
  for (size_t i = 0; i < other.program_.size(); ++i) {
    Map::Instruction moved = other.program_[i];
    for (uint8_t& operand : moved.operands) operand = numbers[operand];
    last = numbers[Map::kMaxInputs + i] = add_instruction(moved);
  }
  if (!other.rounding) return last;
  return add_instruction({Function::Identity, other.rounding->dtype, {static_cast<uint8_t>(last)}});
}

std::optional<Formula> Formula::of(Map::Instruction instruction, const Shape& shape,
                                   const std::vector<Formula>& operands) {
  Formula result;
  result.shape_ = shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    instruction.operands[i] = result.add_formula(operands[i]);
    if (!operands[i].ops.empty()) result.ops += (result.ops.empty() ? "" : "+") + operands[i].ops;
  }
  result.add_instruction(instruction);
  // The last place is kept for the rounding.
  if (result.inputs_.size() > Map::kMaxInputs || result.program_.size() >= Map::kMaxInstructions) {
    return std::nullopt;
  }
  return result;
}

Formula Formula::then(Function function, const std::vector<Formula>& others) const {
  std::vector<Formula> operands{*this};
  operands.insert(operands.end(), others.begin(), others.end());
  return of({function}, shape_, operands).value();
}

Formula Formula::then(const Activation& activation) const {
  const auto& [function, alpha, beta] = activation;
  if (function == Function::Identity) return *this;
  return of({function, DType::Float32, {}, alpha, beta}, shape_, {*this}).value();
}

bool Formula::is_only(Function function) const {
  return program_.size() == 1 && program_[0].function == function;
}

Lanes Formula::lanes() const {
  const auto first = std::ranges::find_if(inputs_, [](const View& x) { return bool{x.lanes}; });
  if (first == inputs_.end()) return {};
  const Lanes lanes = first->lanes;
  const auto agrees = [&](const View& x) {
    return x.lanes == lanes || is_constant_along(x, lanes.axis);
  };
  return std::ranges::all_of(inputs_, agrees) ? lanes : Lanes{};
}

Ints Formula::order() const {
  const auto extent = [](const View& x) {
    int64_t count = 1;
    for (size_t i = 0; i < x.layout.rank(); ++i)
      count *= x.layout.strides[i] != 0 ? x.shape()[i] : 1;
    return count;
  };
  const auto largest = std::ranges::max_element(inputs_, {}, extent);
  // A broadcast says nothing about the order of the axes that it lacks.
  const bool is_whole = largest != inputs_.end() && extent(*largest) == element_count(shape_);
  const Ints order = is_whole ? largest->layout.order() : iota(shape_.size());
  return lanes() ? with_innermost(order, lanes().axis) : order;
}

Map Formula::kernel(const View& y) const {
  Formula whole = *this;
  if (rounding && *rounding != y.storage) {
    const auto last =
        static_cast<uint8_t>(program_.empty() ? 0 : Map::kMaxInputs + program_.size() - 1);
    whole.add_instruction({Function::Identity, rounding->dtype, {last}});
  }
  Map map{.y = y.widened().array(), .length = static_cast<int>(whole.program_.size())};
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Layout layout = inputs_[i].layout;
    if (y.lanes && inputs_[i].lanes != y.lanes) layout.strides[y.lanes.axis] = 0;
    layout.shape = y.lanes.widen(shape_);
    map.inputs[i] = inputs_[i].with(layout).array();
  }
  std::ranges::copy(whole.program_, map.program);
  return map;
}

}  // namespace ferrule::cuda
