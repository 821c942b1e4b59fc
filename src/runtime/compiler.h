// From a graph with names for dimensions to something that runs on any input that fits them.
#pragma once

#include <mutex>

#include "runtime/placement.h"
#include "runtime/plan_cache.h"
#include "runtime/registry.h"

namespace ferrule {

// Owns the chosen backend, and the one that runs what that declines. Safe between threads, and
// outlives what it compiles.
class Compiler {
 public:
  explicit Compiler(const RuntimeOptions& options);

  // With fixed input shapes the work is done now. Otherwise, unless the engine takes any shapes,
  // each new set gets a plan of its own: the graph is typed and simplified again with numbers, and
  // compiled into the cache.
  std::unique_ptr<Executable> compile(Graph graph, std::vector<Partition>& partitions);

  bool is_outside() const { return entry_.is_outside; }
  DeviceMemory* device_memory() const { return backend_->device_memory(); }

 private:
  // Who runs a part, and what errors call it if that is an outside engine.
  struct Site {
    Backend& backend;
    std::string label;
  };

  std::unique_ptr<Executable> compile_part(Graph graph, const Site& site,
                                           const InputRanges& ranges = {});
  std::unique_ptr<Executable> specializing(Graph graph, const Site& site);
  // Splits where a shape depends on data. What follows such a node is specialised at run time.
  std::unique_ptr<Executable> compile_fixed(Graph graph, const Site& site);
  std::unique_ptr<Executable> compile_plan(Graph graph, const Site& site);
  std::unique_ptr<Executable> fall_back(Graph graph);
  Placement place(const Graph& graph) const;

  RuntimeOptions options_;
  BackendEntry entry_;
  std::unique_ptr<Backend> backend_, fallback_;
  std::once_flag fallback_made_;
  PlanCache cache_;
};

}  // namespace ferrule
