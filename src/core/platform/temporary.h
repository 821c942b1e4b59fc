// Temporary files and folders, and their removal when a signal ends the process.
#pragma once

#include <csignal>
#include <filesystem>
#include <string>

namespace ferrule {

// A random name in a folder. Whatever is created under it is removed with this object, by the
// process that made the object: the child of a fork() never removes its parent's files.
class TemporaryPath {
 public:
  TemporaryPath(const std::filesystem::path& folder, std::string_view prefix);
  ~TemporaryPath();
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;

  // Absolute.
  const std::filesystem::path& path() const { return path_; }

 private:
  friend void remove_temporaries_on_signals();
  static void remove_all_and_raise(int signal);

  std::filesystem::path path_;
  TemporaryPath* next_ = nullptr;
};

// While one exists, the removal on a signal waits. Hold it to create or rename a temporary file.
// Never allocate or nest under it: the signal may have stopped another thread inside malloc.
class DeferSignals {
 public:
  DeferSignals();
  ~DeferSignals();
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;

 private:
  sigset_t previous_mask_{};
};

// For a program to call; without it, the library installs no signal handler. From then on SIGINT,
// SIGTERM and the like remove all temporary paths before they end the process. The handler is in
// place only while such a path exists, and only for signals whose action is the default.
void remove_temporaries_on_signals();

}  // namespace ferrule
