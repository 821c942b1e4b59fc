#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/arithmetic.h"
#include "core/check.h"
#include "core/platform/file.h"
#include "ferrule/version.h"
#include "formats/onnx/custom_op.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/protos.h"
#include "formats/onnx/spelling.h"
#include "ops/control_flow.h"

namespace ferrule::onnx {
namespace {

constexpr size_t kProtobufLimit = INT32_MAX;
// Shapes and axes stay in the model, where other tools' shape inference can see them.
constexpr size_t kSmallestExternal = 1024;
constexpr int64_t kExternalAlignment = 4096;

// Hands out names that differ, as close to the wished ones as can be.
class UniqueNames {
 public:
  std::string make(const std::string& wish) {
    std::string name = wish.empty() ? "unnamed" : wish;
    while (!taken_.insert(name).second) name = text("{}_{}", wish, ++counter_);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  int counter_ = 0;
};

// What a graph shares with the bodies within it. Their weights all go to the main graph, where
// they are streamed after its nodes.
struct Shared {
  UniqueNames value_names, node_names;
  std::vector<std::pair<std::string, Tensor>> weights;
  // A weight that several bodies use is written once.
  std::map<std::tuple<const void*, DType, Shape>, std::string> weight_names;
  int opset = 0;
  // Those of the custom operators.
  std::set<std::string> domains;
  WriteOptions options;
};

void drop_dimension_names(TensorInfo& info) {
  if (!info.shape) return;
  std::ranges::replace_if(*info.shape, std::not_fn(&Dim::known), Dim());
}

// A GraphProto without its weights.
class GraphWriter {
 public:
  // `captured` names the graph's last inputs, which a body takes from around it.
  GraphWriter(const Graph& graph, Shared& shared, const Strings& captured = {})
      : graph_(graph), shared_(shared), inputs_(graph.input_info()), outputs_(graph.output_info()) {
    inputs_.resize(inputs_.size() - captured.size());
    if (!shared.options.names_dimensions) {
      for (auto* infos : {&inputs_, &outputs_}) std::ranges::for_each(*infos, drop_dimension_names);
    }
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      names_[graph.inputs()[i]] = i < inputs_.size()
                                      ? inputs_[i].name = shared.value_names.make(inputs_[i].name)
                                      : captured[i - inputs_.size()];
    }
  }

  // Its outputs keep their names, even one that is an input's too or is listed twice.
  std::string main_graph() {
    for (const TensorInfo& output : outputs_) shared_.value_names.make(output.name);
    return bytes();
  }

 private:
  std::string body() {
    for (TensorInfo& output : outputs_) output.name = shared_.value_names.make(output.name);
    return bytes();
  }

  std::string bytes() {
    std::string bytes;
    pbf_writer proto(bytes);
    proto.add_string(field::Graph::Name, "ferrule");
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Value* value = graph_.outputs()[i].value;
      if (value->producer != nullptr) names_.emplace(value, outputs_[i].name);
    }
    for (const Node& node : graph_.nodes()) add_node(proto, node);
    std::unordered_set<std::string> copied;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& source = name_of(graph_.outputs()[i].value);
      if (source == outputs_[i].name || !copied.insert(outputs_[i].name).second) continue;
      pbf_writer copy(proto, field::Graph::Node);
      copy.add_string(field::Node::Input, source);
      copy.add_string(field::Node::Output, outputs_[i].name);
      copy.add_string(field::Node::OpType, "Identity");
    }
    for (const TensorInfo& info : inputs_) add_value_info(proto, field::Graph::Input, info);
    for (const TensorInfo& info : outputs_) add_value_info(proto, field::Graph::Output, info);
    return bytes;
  }

  const std::string& name_of(const Value* value) {
    const auto [entry, added] = names_.try_emplace(value);
    if (added && value != nullptr) {
      entry->second = value->constant ? weight_name(*value) : shared_.value_names.make(value->name);
    }
    return entry->second;
  }

  const std::string& weight_name(const Value& value) {
    const Tensor& weight = value.constant;
    std::string& name = shared_.weight_names[{weight.data(), weight.dtype(), weight.shape()}];
    if (name.empty()) {
      name = shared_.value_names.make(value.name);
      shared_.weights.emplace_back(name, weight);
    }
    return name;
  }

  void add_if_literal(pbf_writer& graph, const Node& user, const Value* value) {
    if (shared_.options.is_literal == nullptr || value == nullptr || !value->constant ||
        names_.contains(value) || !shared_.options.is_literal(user, *value)) {
      return;
    }
    pbf_writer proto(graph, field::Graph::Node);
    proto.add_string(field::Node::Output, names_[value] = shared_.value_names.make(value->name));
    proto.add_string(field::Node::OpType, "Constant");
    add_attribute(proto, "value", value->constant);
  }

  void add_node(pbf_writer& graph, const Node& node) {
    const auto* custom = node.op.as<CustomOp>();
    const Spelling spelling = custom != nullptr
                                  ? Spelling{node.inputs, custom->given, shared_.opset}
                                  : spell(node, shared_.opset);
    for (const Value* input : spelling.inputs) add_if_literal(graph, node, input);
    const auto* flow = node.op.as<ControlFlow>();
    pbf_writer proto(graph, field::Graph::Node);
    for (size_t i = 0; i < (flow != nullptr ? flow->own_inputs() : spelling.inputs.size()); ++i) {
      proto.add_string(field::Node::Input, name_of(spelling.inputs[i]));
    }
    for (const Value* output : node.outputs) proto.add_string(field::Node::Output, name_of(output));
    proto.add_string(field::Node::Name, shared_.node_names.make(node.name));
    proto.add_string(field::Node::OpType,
                     std::string(custom != nullptr ? custom->type() : node.op.name()));
    if (custom != nullptr) {
      proto.add_string(field::Node::Domain, *shared_.domains.emplace(custom->domain()).first);
    }
    for (const auto& [name, value] : spelling.attributes.entries())
      add_attribute(proto, name, value);
    if (custom == nullptr && shared_.options.more_attributes != nullptr) {
      const Attributes more = shared_.options.more_attributes(node, shared_.opset);
      for (const auto& [name, value] : more.entries()) add_attribute(proto, name, value);
    }
    if (flow == nullptr) return;
    add_body(proto, flow->kind == ControlFlow::If ? "then_branch" : "body", flow->bodies[0], node);
    if (flow->kind == ControlFlow::If) add_body(proto, "else_branch", flow->bodies[1], node);
  }

  void add_body(pbf_writer& proto, const char* name, const Body& body, const Node& node) {
    Strings captured;
    for (const Value* value : body.share_of(node.inputs).subspan(body.own_inputs)) {
      captured.push_back(name_of(value));
    }
    pbf_writer attribute(proto, field::Node::Attribute);
    attribute.add_string(field::Attribute::Name, name);
    attribute.add_int32(field::Attribute::Type, field::Kind::Graph);
    attribute.add_message(field::Attribute::Graph,
                          GraphWriter(*body.graph, shared_, captured).body());
  }

  const Graph& graph_;
  Shared& shared_;
  std::vector<TensorInfo> inputs_, outputs_;
  std::unordered_map<const Value*, std::string> names_;
};

int choose_opset(const Graph& graph, int asked, int least) {
  int opset = asked != 0 ? asked : least;
  std::vector<std::string> refusals;
  for_each_graph(graph, [&](const Graph& each) {
    for (const Node& node : each.nodes()) {
      if (node.op.as<CustomOp>() != nullptr) continue;
      if (asked == 0) opset = std::max(opset, spell(node, opset).opset);
      if (const auto reason = why_unspellable(node, opset)) {
        refusals.push_back(text("{}: {}", node, *reason));
      }
    }
  });
  require_supported(refusals.empty(), "cannot write {}", join(refusals, "; "));
  return opset;
}

// An old reader refuses an IR version that came after its opset.
int ir_version(int opset) {
  return opset < 12 ? 6 : opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : 10;
}

std::string model_header(int opset) {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(field::Model::IrVersion, ir_version(opset));
  model.add_string(field::Model::Producer, "ferrule");
  model.add_string(field::Model::ProducerVersion, version());
  return bytes;
}

// The opset comes last, so that a file that is cut anywhere cannot be taken for a whole one.
std::string model_trailer(const Graph& graph, const Shared& shared) {
  std::string bytes;
  pbf_writer model(bytes);
  for (const auto& [key, value] : graph.metadata())
    add_entry(model, field::Model::Metadata, key, value);
  for (const std::string& domain : shared.domains) {
    pbf_writer import(model, field::Model::Opset);
    import.add_string(field::Opset::Domain, domain);
    import.add_int64(field::Opset::Version, 1);
  }
  pbf_writer(model, field::Model::Opset).add_int64(field::Opset::Version, shared.opset);
  return bytes;
}

// The file beside the model that takes its large weights.
class ExternalData {
 public:
  ExternalData(const std::filesystem::path& path, bool durable)
      : file_(path, durable), name_(path.filename()) {}

  // Stores the tensor's data, and adds to its TensorProto where it is.
  void add(const Tensor& tensor, std::string& header) {
    const int64_t offset = round_up(size_, kExternalAlignment);
    file_.write(std::string(offset - size_, '\0'));
    file_.write(tensor);
    size_ = offset + static_cast<int64_t>(tensor.bytes());
    pbf_writer proto(header);
    add_entry(proto, field::Tensor::External, "location", name_);
    add_entry(proto, field::Tensor::External, "offset", std::to_string(offset));
    add_entry(proto, field::Tensor::External, "length", std::to_string(tensor.bytes()));
    proto.add_int32(field::Tensor::Location, 1);
  }

  AtomicFile& file() { return file_; }

 private:
  AtomicFile file_;
  std::string name_;
  int64_t size_ = 0;
};

}  // namespace

void write(const Graph& graph, const std::filesystem::path& path, const WriteOptions& options) {
  Shared shared;
  shared.opset = choose_opset(graph, options.opset, options.least_opset);
  shared.options = options;
  const std::string nodes = GraphWriter(graph, shared).main_graph();
  const std::string trailer = model_trailer(graph, shared);
  size_t estimate = nodes.size() + trailer.size();
  for (const auto& [name, tensor] : shared.weights) estimate += name.size() + tensor.bytes() + 512;

  AtomicFile file(path, options.durable);
  std::optional<ExternalData> external;
  if (options.external_data || estimate > kProtobufLimit) {
    external.emplace(path.string() + ".data", options.durable);
  }

  // Each initializer as its bytes so far, and the data to follow them.
  std::vector<std::pair<std::string, Tensor>> initializers;
  size_t graph_size = nodes.size();
  for (const auto& [name, tensor] : shared.weights) {
    std::string header = tensor_header(name, tensor);
    Tensor data;
    if (external && tensor.bytes() >= kSmallestExternal) {
      external->add(tensor, header);
    } else {
      header += field_header(field::Tensor::Raw, tensor.bytes());
      data = tensor;
    }
    header.insert(0, field_header(field::Graph::Initializer, header.size() + data.bytes()));
    graph_size += header.size() + data.bytes();
    initializers.emplace_back(std::move(header), data);
  }

  file.write(model_header(shared.opset) + field_header(field::Model::Graph, graph_size) + nodes);
  for (const auto& [header, data] : initializers) {
    file.write(header);
    file.write(data);
  }
  file.write(trailer);
  if (external) return AtomicFile::commit_together({&external->file(), &file});
  file.commit();
}

}  // namespace ferrule::onnx
