#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <set>
#include <system_error>

#include "base/errors.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path, int code = errno) {
  fail("cannot {} {}: {}", verb, printable(path.string()), std::generic_category().message(code));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

MappedFile map_open_file(int descriptor, const fs::path& path) {
  struct stat status{};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) fail_to("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file", printable(path.string()));
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) fail_to("read", path);
  return {{static_cast<const char*>(address), size},
          {address, [size](void* start) { munmap(start, size); }}};
}

uint32_t random_number() {
  thread_local std::random_device device;  // Slow to make in a virtual machine.
  return device();
}

// A file opened with O_TMPFILE has no name, and can be linked only through this folder.
constexpr const char* kOpenFiles = "/proc/self/fd";

}  // namespace

MappedFile map_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return map_open_file(file.get(), path);
}

PendingFile::PendingFile(const fs::path& path)
    : path_(path),
      partial_(folder_of(path) / fmt::format(".narrowcast-{:08x}.partial", random_number())) {
  constexpr int kFlags = O_RDWR | O_CLOEXEC;
  if (access(kOpenFiles, X_OK) == 0) {
    descriptor_ = open(folder_of(path).c_str(), kFlags | O_TMPFILE, 0666);
  }
  if (descriptor_ >= 0) return;
  descriptor_ = open(partial_.c_str(), kFlags | O_CREAT | O_EXCL, 0666);
  if (descriptor_ < 0) fail_to("write", path);
  is_named_ = true;
}

PendingFile::~PendingFile() {
  if (is_named_) unlink(partial_.c_str());
  close(descriptor_);
}

void PendingFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void PendingFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to("read", path_, count < 0 ? errno : EIO);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

MappedFile PendingFile::map() const { return map_open_file(descriptor_, path_); }

void PendingFile::flush() const {
  if (fsync(descriptor_) != 0) fail_to("write", path_);
}

void PendingFile::commit(const fs::path& path, Sync sync) {
  struct stat earlier{};
  if (stat(path.c_str(), &earlier) == 0) fchmod(descriptor_, earlier.st_mode & ACCESSPERMS);
  if (sync == Sync::kNow) flush();
  // A network file system reports a full disk when a descriptor is closed.
  if (close(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)) != 0) fail_to("write", path);
  const std::string open_file = fmt::format("{}/{}", kOpenFiles, descriptor_);
  is_named_ = is_named_ || linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, partial_.c_str(),
                                  AT_SYMLINK_FOLLOW) == 0;
  if (!is_named_ || rename(partial_.c_str(), path.c_str()) != 0) fail_to("write", path);
  is_named_ = false;
  if (sync == Sync::kLater) return;
  // Sync the folder, so that the rename reaches the disk before anything that is done next.
  fsync(Descriptor(open(folder_of(path).c_str(), O_RDONLY | O_CLOEXEC)).get());
}

PendingFile temporary_file() {
  const char* folder = std::getenv("TMPDIR");
  return PendingFile(fs::path(folder && *folder ? folder : "/tmp") /
                     "(a temporary file, whose folder TMPDIR can change)");
}

void check_replaceable(const fs::path& path) {
  std::error_code unreadable;
  const fs::file_status status = fs::status(path, unreadable);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail("cannot write {}: it exists and is not a file", printable(path.string()));
  }
  if (access(folder_of(path).c_str(), W_OK) != 0) fail_to("write", path);
}

void check_distinct(std::span<const fs::path> outputs, std::span<const fs::path> inputs) {
  std::set<std::pair<dev_t, ino_t>> read;
  struct stat status{};
  for (const fs::path& input : inputs) {
    if (stat(input.c_str(), &status) == 0) read.emplace(status.st_dev, status.st_ino);
  }
  for (const fs::path& output : outputs) {
    if (stat(output.c_str(), &status) == 0 && read.contains({status.st_dev, status.st_ino})) {
      fail("{} belongs to the original model or the samples, which writing it would overwrite",
           printable(output.string()));
    }
  }
}

void replace_file(const fs::path& path, std::string_view bytes, Sync sync) {
  check_replaceable(path);
  PendingFile file(path);
  file.append(bytes);
  file.commit(path, sync);
}

}  // namespace narrowcast
