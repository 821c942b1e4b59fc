#include "core/platform/temporary.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <random>

#include "core/text.h"

namespace ferrule {
namespace {

using Handler = void (*)(int);

// Crashes are left out: after one, the paths in memory cannot be trusted.
constexpr int kSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ};

// A spin lock, because the signal handler takes it too. It guards the two variables below it.
std::atomic_flag locked;
TemporaryPath* first_path = nullptr;
Handler handler = nullptr;

void lock() {
  while (locked.test_and_set(std::memory_order_acquire)) sched_yield();
}

sigset_t signal_set() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : kSignals) sigaddset(&set, signal);
  return set;
}

// Signals that have another action than `from` belong to the program.
void replace_handler(Handler from, Handler to) {
  // The first process of a container ignores signals whose action is the default.
  if (handler == nullptr || getpid() == 1) return;
  for (const int signal : kSignals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_mask = signal_set();
    sigaction(signal, &action, nullptr);
  }
}

[[maybe_unused]] const int kForkHandlerInstalled = pthread_atfork(nullptr, nullptr, [] {
  replace_handler(handler, SIG_DFL);
  first_path = nullptr;
  locked.clear();
});

// As std::filesystem::remove_all, but safe in a signal handler. Returns whether it removed `name`.
bool remove_tree(int parent, const char* name) {
  if (unlinkat(parent, name, 0) == 0) return true;
  const int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0) return false;
  bool removed = false;
  // Another thread or a child process may still be adding files, so this tries again until several
  // passes in a row have removed nothing.
  constexpr int kIdlePasses = 3;
  for (int idle = 0; idle < kIdlePasses && !removed;) {
    ++idle;
    lseek(folder, 0, SEEK_SET);
    alignas(dirent64) char entries[2048];
    for (ssize_t size = 0; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
      for (ssize_t at = 0; at < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
        const std::string_view own = entry->d_name;
        if (own != "." && own != ".." && remove_tree(folder, entry->d_name)) idle = 0;
        at += entry->d_reclen;
      }
    }
    removed = unlinkat(parent, name, AT_REMOVEDIR) == 0;
  }
  close(folder);
  return removed;
}

}  // namespace

TemporaryPath::TemporaryPath(const std::filesystem::path& folder, std::string_view prefix) {
  std::random_device random;
  path_ = std::filesystem::absolute(folder / text("{}{:08x}{:08x}", prefix, random(), random()));
  const DeferSignals deferred;
  replace_handler(SIG_DFL, handler);
  next_ = first_path;
  first_path = this;
}

TemporaryPath::~TemporaryPath() {
  const DeferSignals deferred;
  TemporaryPath** link = &first_path;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  // The child of a fork() starts with an empty list.
  if (*link == nullptr) return;
  remove_tree(AT_FDCWD, path_.c_str());
  *link = next_;
  if (first_path == nullptr) replace_handler(handler, SIG_DFL);
}

// It keeps the lock, so that no thread creates another file before the process has ended.
void TemporaryPath::remove_all_and_raise(int signal) {
  lock();
  for (const TemporaryPath* each = first_path; each != nullptr; each = each->next_) {
    remove_tree(AT_FDCWD, each->path_.c_str());
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

DeferSignals::DeferSignals() {
  const sigset_t set = signal_set();
  pthread_sigmask(SIG_BLOCK, &set, &previous_mask_);
  lock();
}

DeferSignals::~DeferSignals() {
  locked.clear(std::memory_order_release);
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
}

void remove_temporaries_on_signals() {
  const DeferSignals deferred;
  handler = TemporaryPath::remove_all_and_raise;
}

}  // namespace ferrule
