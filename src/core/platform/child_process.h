// A forked copy of this process that answers requests, for code that may crash.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/platform/file.h"
#include "ferrule/error.h"

namespace ferrule {

// The child ended without an answer. The message says how.
class Crash : public Error {
 public:
  using Error::Error;
};

class ChildProcess {
 public:
  using Serve = std::function<std::vector<Tensor>(const std::vector<Tensor>& request)>;

  // The child has this process's memory as it is now, but none of its other threads.
  explicit ChildProcess(const Serve& serve);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Throws the Error that `serve` threw, or a Crash. Gives nothing if the child has stalled, as it
  // does when it waits for a thread that was left behind.
  std::optional<std::vector<Tensor>> call(const std::vector<Tensor>& request);

 private:
  bool answers() const;
  [[noreturn]] void report_crash();

  // The child's temporary files, which it may not live to remove.
  ScratchFolder scratch_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

// For an interpreter that hosts the library, and must prepare for a fork and recover from it.
void replace_fork(pid_t (*fork)());

// Text as a tensor, and back.
Tensor text_tensor(const std::string& message);
std::string tensor_text(const Tensor& bytes);

}  // namespace ferrule
