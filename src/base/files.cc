#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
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

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return fsync(descriptor) == 0;
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace

MappedFile map_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_to("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file", printable(path.string()));
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) fail_to("read", path);
  return {{static_cast<const char*>(address), size},
          {address, [size](void* start) { munmap(start, size); }}};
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

void replace_file(const fs::path& path, std::string_view bytes) {
  check_replaceable(path);
  const fs::path partial =
      folder_of(path) / fmt::format(".narrowcast-{:08x}.partial", std::random_device()());
  const Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to("write", path);
  struct stat earlier{};
  if (stat(path.c_str(), &earlier) == 0) fchmod(file.get(), earlier.st_mode & ACCESSPERMS);
  if (!write_all(file.get(), bytes) || rename(partial.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(partial.c_str());
    fail_to("write", path, code);
  }
}

}  // namespace narrowcast
