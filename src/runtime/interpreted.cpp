#include "runtime/interpreted.h"

#include "core/stopwatch.h"
#include "ops/control_flow.h"
#include "ops/interpreter.h"
#include "runtime/transfer.h"

namespace ferrule {
namespace {

std::vector<Tensor> run_kernel(const Node& node, std::span<const Tensor> inputs, const Call& call) {
  Stopwatch watch;
  std::vector<Tensor> results = node.op.run(inputs, node.outputs.size());
  if (call.profile != nullptr) {
    call.profile->push_back(
        {node.name, std::string(node.op.name()), "reference", results[0].shape(), 0, watch.lap()});
  }
  return results;
}

class Interpreted final : public Executable {
 public:
  Interpreted(Graph graph, const CompileBody& compile_body) : graph_(std::move(graph)) {
    for (const Node& node : graph_.nodes()) {
      const auto* op = node.op.as<ControlFlow>();
      if (op == nullptr) continue;
      for (const Body& body : op->bodies) {
        bodies_[&node].push_back(compile_body ? compile_body(body.graph->clone())
                                              : interpreted(body.graph->clone()));
      }
    }
  }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const Call& call) const override {
    const std::vector<Tensor> results =
        interpret(graph_, inputs, [&](const Node& node, std::span<const Tensor> given) {
          return bodies_.contains(&node) ? run_bodies(node, given, call)
                                         : run_kernel(node, given, call);
        });
    for (size_t i = 0; i < outputs.size(); ++i) deliver_output(outputs[i], results[i]);
  }

  size_t bytes() const override {
    size_t total = structure_bytes(graph_);
    for (const auto& [node, bodies] : bodies_) {
      for (const auto& body : bodies) total += body->bytes();
    }
    return total;
  }

 private:
  // The bodies' own steps stand for the node in a profile.
  std::vector<Tensor> run_bodies(const Node& node, std::span<const Tensor> inputs,
                                 const Call& call) const {
    const ControlFlow& op = *node.op.as<ControlFlow>();
    return op.execute(inputs, [&](size_t body, std::span<const Tensor> given) {
      std::vector<Tensor> results(op.bodies[body].graph->outputs().size());
      bodies_.at(&node)[body]->run(given, results, call);
      return results;
    });
  }

  Graph graph_;
  std::unordered_map<const Node*, std::vector<std::unique_ptr<Executable>>> bodies_;
};

}  // namespace

std::unique_ptr<Executable> interpreted(Graph graph, const CompileBody& compile_body) {
  return on_host(std::make_unique<Interpreted>(std::move(graph), compile_body));
}

size_t structure_bytes(const Graph& graph) { return (graph.nodes().size() + 1) * 1536; }

}  // namespace ferrule
