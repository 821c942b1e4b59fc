// The bytes of a model or of its weights, in a file or in the caller's memory.
#pragma once

#include "core/platform/file.h"

namespace ferrule {

class Source {
 public:
  // A file that cannot be read is an InvalidModelError, to which the caller adds the path.
  static Source open(const std::filesystem::path& path) { return {path}; }
  // The memory must outlive the source.
  static Source in_memory(std::string_view bytes) { return {bytes}; }

  std::string_view bytes() const { return bytes_; }
  // Empty for memory.
  const std::filesystem::path& path() const { return path_; }

  // Copies `part` of bytes() into a tensor that it must fill, and counts it among the weights.
  Tensor take_tensor(std::string_view part, DType dtype, const Shape& shape) const;

  // A file that this one names, which must lie in its folder.
  Source open_beside(std::string_view name) const;

 private:
  Source(const std::filesystem::path& path);
  Source(std::string_view bytes) : bytes_(bytes) {}

  std::unique_ptr<MappedFile> file_;
  std::filesystem::path path_;
  std::string_view bytes_;
};

// Counts towards the limit on the weights of a load.
void charge_for_weights(size_t bytes);

}  // namespace ferrule
