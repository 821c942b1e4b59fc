// Long lists of objects in a JSON file, parsed one object at a time. A whole tree would take many
// times the file's size.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "core/platform/file.h"
#include "vision/datasets/files.h"

namespace ferrule::vision {

class JsonLists {
 public:
  struct Item {
    std::string_view source;
    // Its member of the name that the constructor got, as key_of gives it; empty if it has none.
    std::string key;
  };

  // Throws InputError unless the file is JSON.
  JsonLists(fs::path path, std::string_view key);

  // The list that is this member of the file's object, or for "" the file's list. Null if absent.
  const std::vector<Item>* find(const std::string& name) const;
  // An error of `take` gets the file, the item's line and its id.
  void read(const Item& item, const std::function<void(const nlohmann::json&)>& take) const;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::unique_ptr<MappedFile> file_;
  std::map<std::string, std::vector<Item>> lists_;
};

// An id as text, so that 7, 7.0 and "7" are the same.
std::string key_of(const nlohmann::json& id);

// Each throws an InputError that names the member.
const nlohmann::json& member(const nlohmann::json& object, const char* name);
int64_t whole_number(const nlohmann::json& object, const char* name, int64_t least, int64_t most);
// Coordinates, which are bounded so that tracing an outline is too.
std::vector<double> coordinates(const nlohmann::json& list, const char* name);

}  // namespace ferrule::vision
