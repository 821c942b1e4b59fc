#include "core/platform/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

#include "core/check.h"
#include "core/input_files.h"
#include "core/interrupt.h"
#include "core/platform/memory.h"
#include "core/platform/temporary.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

std::string reason(int error) { return std::generic_category().message(error); }

[[noreturn]] void cannot_write(const fs::path& path, int error) {
  fail<Error>("cannot write {}: {}", path.string(), reason(error));
}

// The regular file that writing to `path` would create or replace. There is none for a pipe, a
// device, or a link to an open descriptor, such as /dev/stdout.
std::optional<fs::path> file_behind(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || path.empty()) cannot_write(path, errno);
  } else if (S_ISDIR(status.st_mode)) {
    cannot_write(path, EISDIR);
  } else if (!S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) {
    struct statfs system{};
    if (statfs(target.parent_path().c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      return std::nullopt;
    }
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

// Gives it the owner and mode of `replaced`, if that exists, before anyone else can open it.
// Returns the descriptor, or -1 with errno set.
int create_like(const fs::path& path, const fs::path& replaced) {
  struct stat old{};
  const bool replaces = stat(replaced.c_str(), &old) == 0;
  const DeferSignals deferred;
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (descriptor >= 0 && replaces) {
    // Only root may give a file away, and some file systems have no modes, so these may fail.
    std::ignore = fchown(descriptor, -1, old.st_gid);
    std::ignore = fchown(descriptor, old.st_uid, -1);
    fchmod(descriptor, old.st_mode & ACCESSPERMS);
  }
  return descriptor;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  InputFiles::before_reading(path);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail<Error>("cannot open the file: {}", reason(errno));
  struct stat status{};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? status.st_size : 0;
  void* mapping = size_ > 0 ? mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int error = errno;
  close(descriptor);
  if (!regular) fail<Error>("expected a file, but this is a folder, a pipe or a device");
  if (mapping == MAP_FAILED) fail<Error>("cannot map the file: {}", reason(error));
  data_ = static_cast<char*>(mapping);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

Tensor MappedFile::take_tensor(std::string_view part, DType dtype, Shape shape) const {
  const size_t needed = element_count(shape) * size_of(dtype);
  require(part.size() == needed, "{}{} takes {} bytes, but there are {}", dtype, shape, needed,
          part.size());
  Tensor tensor = lasting_tensor(dtype, std::move(shape));
  const size_t page = getpagesize();
  for (size_t done = 0; done < needed; done += kHugePage) {
    const std::string_view piece = part.substr(done, kHugePage);
    std::memcpy(static_cast<char*>(tensor.data()) + done, piece.data(), piece.size());
    const size_t begin = (piece.data() - data_) / page * page;
    const size_t end = (piece.data() - data_ + piece.size()) / page * page;
    if (piece.size() > page) madvise(data_ + begin, end - begin, MADV_DONTNEED);
  }
  return tensor;
}

ScratchFolder::ScratchFolder(const fs::path& parent)
    : temporary_(std::make_unique<TemporaryPath>(parent, "ferrule-")) {
  const auto make = [this] {
    const DeferSignals deferred;
    return mkdir(path().c_str(), 0700) == 0 ? 0 : errno;
  };
  if (const int error = make()) {
    fail<Error>("cannot make a temporary folder in {}: {}", parent.string(), reason(error));
  }
}

ScratchFolder::~ScratchFolder() = default;

const fs::path& ScratchFolder::path() const { return temporary_->path(); }

AtomicFile::AtomicFile(fs::path path, bool durable) : path_(std::move(path)), durable_(durable) {
  InputFiles::before_writing(path_);
  if (const std::optional<fs::path> target = file_behind(path_)) {
    target_ = *target;
    temporary_ = std::make_unique<TemporaryPath>(target_.parent_path(), ".ferrule-");
    const int descriptor = create_like(temporary_->path(), target_);
    if (descriptor >= 0) file_.reset(fdopen(descriptor, "wb"));
  } else {
    durable_ = false;
    file_.reset(std::fopen(path_.c_str(), "wbe"));
  }
  if (!file_) cannot_write(path_, errno);
}

AtomicFile::~AtomicFile() = default;

void AtomicFile::check_writable(const fs::path& path) {
  if (file_behind(path)) const AtomicFile discarded(path);
}

void AtomicFile::write(std::string_view bytes) {
  check_interrupt();
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) {
    cannot_write(path_, errno);
  }
}

void AtomicFile::write(const Tensor& tensor) {
  write({static_cast<const char*>(tensor.data()), tensor.bytes()});
}

void AtomicFile::finish() {
  if (!file_) return;
  if (std::fflush(file_.get()) != 0 || (durable_ && fsync(fileno(file_.get())) != 0) ||
      std::fclose(file_.release()) != 0) {
    cannot_write(path_, errno);
  }
}

void AtomicFile::commit_together(const std::vector<AtomicFile*>& files) {
  std::vector<const AtomicFile*> renamed;
  for (AtomicFile* file : files) {
    file->finish();
    if (file->temporary_) renamed.push_back(file);
  }
  size_t done = 0;
  const auto rename_all = [&] {
    const DeferSignals deferred;
    for (const AtomicFile* file : renamed) {
      if (std::rename(file->temporary_->path().c_str(), file->target_.c_str()) != 0) return errno;
      ++done;
    }
    return 0;
  };
  if (const int error = rename_all()) {
    // New weights beside an old graph would load, and give wrong results.
    for (size_t i = 0; i < done; ++i) unlink(renamed[i]->target_.c_str());
    cannot_write(renamed[done]->path_, error);
  }
}

}  // namespace ferrule
