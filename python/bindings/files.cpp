// Scratch folders and whole-or-nothing writes, for ferrule/_files.py.
#include <list>

#include "bindings.h"
#include "core/platform/file.h"
#include "core/platform/temporary.h"

namespace ferrule::python {
namespace {

// Python removes it at the end of a `with`, whoever still holds the object.
struct Scratch {
  std::unique_ptr<ScratchFolder> folder;
};

void write_files(const std::vector<std::tuple<nb::bytes, nb::bytes>>& contents) {
  std::vector<std::pair<std::string, std::string_view>> given;
  for (const auto& [path, bytes] : contents) {
    given.emplace_back(to_bytes(path), std::string_view(bytes.c_str(), bytes.size()));
  }
  const WithoutGil released;
  std::list<AtomicFile> files;
  std::vector<AtomicFile*> all;
  for (const auto& [path, bytes] : given) all.emplace_back(&files.emplace_back(path))->write(bytes);
  AtomicFile::commit_together(all);
}

void bind_files(nb::module_& module) {
  // Python leaves SIGTERM at its default action, which would end the process without unwinding.
  remove_temporaries_on_signals();
  nb::class_<Scratch>(module, "Scratch")
      .def("path", [](const Scratch& scratch) { return nb::bytes(scratch.folder->path().c_str()); })
      .def("remove", [](Scratch& scratch) { scratch.folder.reset(); });
  module.def("make_scratch", [](const nb::bytes& parent) {
    return Scratch{std::make_unique<ScratchFolder>(to_bytes(parent))};
  });
  module.def("write_files", write_files);
}

const Bindings kBindings(bind_files);

}  // namespace
}  // namespace ferrule::python
