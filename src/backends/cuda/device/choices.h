// What timing has found, kept between processes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ferrule::cuda {

struct Choice {
  // Absent if the library has no right algorithm for the call.
  std::optional<double> seconds{};
  std::string recipe{};
};

// One file for each key, so models share what they have in common, and processes need no lock.
class ChoiceFolder {
 public:
  // An empty path keeps nothing.
  explicit ChoiceFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Ferrule's place among the user's caches; empty if the user has none.
  static std::filesystem::path usual_path();

  // Nothing if the entry is missing, damaged or another key's.
  std::optional<Choice> find(const std::string& key) const;
  // False if it could not be written. The next process then only takes longer.
  bool store(const std::string& key, const Choice& choice) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder_;
};

}  // namespace ferrule::cuda
