// Asking what kind of operator and inputs a node has. Schema describes the traits.
#pragma once

#include <algorithm>

#include "ir/graph.h"

namespace ferrule {

inline bool is_elementwise(const Node& node) { return node.op.schema().is_elementwise; }
inline bool is_activation(const Node& node) { return node.op.schema().is_activation; }
inline bool is_gemm_like(const Node& node) { return node.op.schema().is_gemm_like; }
inline bool only_reshapes(const Node& node) { return node.op.schema().only_reshapes; }
inline bool only_selects(const Node& node) {
  return node.op.is_view() || node.op.schema().only_selects;
}
inline bool reads_only_shape(const Node& node) { return node.op.schema().reads_only_shape; }

inline bool is_constant_or_omitted(const Value* input) {
  return input == nullptr || input->constant;
}

// For sets that no trait describes, such as the operators on which one engine has a fault.
inline bool is_one_of(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, node.op.name()) != types.end();
}

}  // namespace ferrule
