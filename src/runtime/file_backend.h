#pragma once

#include "core/platform/file.h"
#include "runtime/backend.h"

namespace ferrule {

// An engine that loads the very files that its target exports.
class FileBackend : public Backend {
 public:
  explicit FileBackend(Precision precision = Precision::AsWritten) : precision_(precision) {}

  std::unique_ptr<Executable> compile(Graph graph, const InputRanges& ranges) final {
    const ScratchFolder folder;
    const Files files{folder.path() / "part", graph.input_info(), graph.output_info(), ranges};
    target().write(graph, files.path, {.precision = precision_, .durable = false});
    graph = Graph();
    return load(files);
  }

 protected:
  struct Files {
    // As it was given to Target::write. The files go when load() returns.
    std::filesystem::path path;
    std::vector<TensorInfo> inputs, outputs;
    InputRanges ranges;
  };

  virtual std::unique_ptr<Executable> load(const Files& files) = 0;

 private:
  Precision precision_;
};

}  // namespace ferrule
