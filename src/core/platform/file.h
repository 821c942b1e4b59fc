// Reading a file through a mapping, and writing one whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

class TemporaryPath;

class MappedFile {
 public:
  // Throws Error with the system's reason; the caller adds the path.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {data_, size_}; }

  // Copies `part` of bytes() into a new tensor that it must fill exactly, and lets the system have
  // the file's pages back, so that a model is never in memory twice.
  Tensor take_tensor(std::string_view part, DType dtype, Shape shape) const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// A private folder, which goes with this object. temporary.h says what fork() and signals do.
class ScratchFolder {
 public:
  explicit ScratchFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  ~ScratchFolder();

  const std::filesystem::path& path() const;

 private:
  std::unique_ptr<TemporaryPath> temporary_;
};

// Writes beside the file that `path` leads to, and renames on commit(). Without a commit nothing is
// left behind. A file that is replaced keeps its mode, and a link stays a link. A pipe or a device
// is written to directly.
class AtomicFile {
 public:
  // A file that is not `durable` does not wait for the disk.
  explicit AtomicFile(std::filesystem::path path, bool durable = true);
  ~AtomicFile();

  // Throws what the constructor would for a file, but does not open a pipe.
  static void check_writable(const std::filesystem::path& path);

  void write(std::string_view bytes);
  void write(const Tensor& tensor);
  // For a child process that does the writing.
  int descriptor() const { return fileno(file_.get()); }
  // Flushes to the disk and closes the file, which a commit otherwise does.
  void finish();
  void commit() { commit_together({this}); }
  // No file takes its name until all are whole, and a signal does not come between two of them.
  static void commit_together(const std::vector<AtomicFile*>& files);

 private:
  std::filesystem::path path_;
  // Where `path_` leads.
  std::filesystem::path target_;
  // Null for a pipe or a device.
  std::unique_ptr<TemporaryPath> temporary_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  bool durable_;
};

}  // namespace ferrule
