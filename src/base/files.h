#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace narrowcast {

/// A file's bytes, mapped read-only for as long as any copy of `owner` lives.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

MappedFile map_file(const std::filesystem::path& path);

/// A file that is being written. Until it is committed it has no name, where the file system allows
/// that, so that not even a killed process leaves it behind.
class PendingFile {
 public:
  /// It lies in the folder of `path`, which messages name.
  explicit PendingFile(const std::filesystem::path& path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(std::string_view bytes);

  /// Fills `bytes` from what has been written, starting at `offset`.
  void read(int64_t offset, std::span<std::byte> bytes) const;

  /// What has been written. It outlives the file.
  MappedFile map() const;

  /// Waits until the disk has all of it, which is when some file systems find that they are full.
  void flush() const;

  /// Flushes it, and gives it the name `path` in one step. It takes over the permissions of a file
  /// that it replaces.
  void commit(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  /// A hidden name for the time before it is renamed.
  std::filesystem::path partial_;
  int descriptor_ = -1;
  bool is_named_ = false;
};

/// Fails unless replace_file could write `path`.
void check_replaceable(const std::filesystem::path& path);

/// Fails if any of `outputs` is one of `inputs`, under whatever name.
void check_distinct(std::span<const std::filesystem::path> outputs,
                    std::span<const std::filesystem::path> inputs);

/// Writes `bytes` beside `path` and renames them over it, so that a failure leaves the old file.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace narrowcast
