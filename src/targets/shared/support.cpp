#include "targets/shared/support.h"

#include <algorithm>

#include "core/text.h"
#include "ir/node_type.h"
#include "ir/registry.h"
#include "ops/quantize.h"

namespace ferrule {
namespace {

DType data_type(const Node& node) {
  const std::string_view type = node.op.name();
  const bool by_result = type == "Where" || type == "ConstantOfShape" || type == "QuantizeLinear" ||
                         node.input(0) == nullptr;
  return (by_result ? node.output() : node.input(0))->type.dtype;
}

}  // namespace

SupportTable::SupportTable(TypeSet tensor_types, Objection objection,
                           std::initializer_list<Support> rows)
    : tensor_types_(tensor_types), objection_(objection) {
  for (const Support& row : rows) {
    for (size_t begin = 0, end = 0; begin < row.ops.size(); begin = end + 1) {
      end = std::min(row.ops.find(' ', begin), row.ops.size());
      rows_.emplace(row.ops.substr(begin, end - begin), row);
    }
  }
}

std::optional<std::string> SupportTable::decline(const Node& node, Ties ties) const {
  const auto found = rows_.find(node.op.name());
  if (found == rows_.end()) return "the engine lacks this operator";
  const Support& row = found->second;
  for (const Values* values : {&node.inputs, &node.outputs}) {
    for (const Value* value : *values) {
      if (value == nullptr || (tensor_types_ & type_set(value->type.dtype)) != 0) continue;
      return text("the engine has no {} tensors", value->type.dtype);
    }
  }
  if ((row.types & type_set(data_type(node))) == 0) {
    return text("the engine lacks this operator for {}", data_type(node));
  }
  const Objection tie_order = ties == Ties::InOrder ? row.tie_order : nullptr;
  for (const Objection objection : {objection_, row.objection, tie_order}) {
    if (const char* reason = objection != nullptr ? objection(node) : nullptr) return reason;
  }
  return std::nullopt;
}

std::optional<Attribute> attribute_of(const Node& node, std::string_view name) {
  const Attributes attributes = node.op.attributes(*find_op(node.op.name()));
  const Attribute* found = attributes.find(name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

bool is_weight(const Value* value) {
  return value->constant ||
         (value->produced_by<Dequantize>() != nullptr && constant_from(*value->producer, 0));
}

bool constant_from(const Node& node, size_t first) {
  return first >= node.inputs.size() ||
         std::all_of(node.inputs.begin() + first, node.inputs.end(), is_constant_or_omitted);
}

}  // namespace ferrule
