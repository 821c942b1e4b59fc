#include "runtime/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <sstream>

#include "core/text.h"
#include "ferrule/version.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "libferrule_";
constexpr const char* kEntry = "ferrule_plugin_entry";

// By backend. The first folder that has one wins.
std::map<std::string, fs::path> plugin_files() {
  std::vector<fs::path> folders = folders_in(std::getenv("FERRULE_PLUGIN_PATH"));
  folders.push_back(library_folder());
  std::map<std::string, fs::path> files;
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
      const std::string stem = file.stem();
      if (stem.starts_with(kPrefix) && file.extension() == ".so") {
        files.emplace(stem.substr(kPrefix.size()), file);
      }
    }
  }
  return files;
}

struct Opened {
  void* library = nullptr;
  // Why it is null.
  std::string reason{};
};

Opened open_plugin(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {nullptr, text("its plug-in does not load: {}", dlerror())};
  const auto* built_for = static_cast<const char*>(dlsym(library, "ferrule_plugin_version"));
  if (built_for == nullptr || dlsym(library, kEntry) == nullptr) {
    return {nullptr, text("{} is not a Ferrule plug-in", file)};
  }
  if (std::string_view(built_for) != version()) {
    return {nullptr, text("{} was built for Ferrule {}, and this is {}: build it again", file,
                          built_for, version())};
  }
  return {library};
}

BackendEntry unusable(const std::string& name, const std::string& reason) {
  return {name, [=] { return BackendStatus{name, false, reason}; }, nullptr};
}

}  // namespace

fs::path library_folder() {
  Dl_info info{};
  dladdr(kPrefix.data(), &info);
  return fs::path(info.dli_fname).parent_path();
}

std::vector<fs::path> folders_in(const char* list) {
  std::vector<fs::path> folders;
  std::istringstream words(list != nullptr ? list : "");
  for (std::string folder; std::getline(words, folder, ':');) folders.emplace_back(folder);
  return folders;
}

std::vector<fs::path>& package_folders() {
  static std::vector<fs::path> folders;
  return folders;
}

std::vector<std::string> plugin_names() {
  std::vector<std::string> names;
  for (const auto& [name, file] : plugin_files()) names.push_back(name);
  return names;
}

std::optional<BackendEntry> load_plugin(const std::string& name) {
  const std::map<std::string, fs::path> files = plugin_files();
  if (!files.contains(name)) return std::nullopt;
  const auto [library, reason] = open_plugin(files.at(name));
  if (library == nullptr) return unusable(name, reason);
  BackendEntry entry;
  reinterpret_cast<void (*)(BackendEntry*)>(dlsym(library, kEntry))(&entry);
  return entry;
}

void* plugin_symbol(const std::string& name, const char* symbol) {
  const std::map<std::string, fs::path> files = plugin_files();
  void* library = files.contains(name) ? open_plugin(files.at(name)).library : nullptr;
  return library != nullptr ? dlsym(library, symbol) : nullptr;
}

}  // namespace ferrule
