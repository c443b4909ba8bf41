#pragma once

#include <cstdint>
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

/// When a file goes to the disk. To wait for that can take far longer than to compute a small
/// result, so what can be computed again is left to the system.
enum class Sync : uint8_t { kNow, kLater };

/// A file that is being written. Where the file system allows, it has no name until it is
/// committed, so even a killed process leaves no partial file.
class PendingFile {
 public:
  /// Creates the file in the folder of `path`. Error messages name `path`.
  explicit PendingFile(const std::filesystem::path& path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(std::string_view bytes);

  /// Fills `bytes` from what has been written, starting at `offset`.
  void read(int64_t offset, std::span<std::byte> bytes) const;

  /// Maps what has been written. The mapping stays valid after this object is destroyed.
  MappedFile map() const;

  /// Syncs the file. Some file systems report a full disk only then.
  void flush() const;

  /// Gives it the name `path` in one step. It takes over the permissions of a file that it
  /// replaces.
  void commit(const std::filesystem::path& path, Sync sync = Sync::kNow);

 private:
  std::filesystem::path path_;
  /// A hidden name for the time before it is renamed.
  std::filesystem::path partial_;
  int descriptor_ = -1;
  bool is_named_ = false;
};

/// An empty file in $TMPDIR, or else in /tmp, that goes when it is closed.
PendingFile temporary_file();

/// Fails unless replace_file could write `path`.
void check_replaceable(const std::filesystem::path& path);

/// Fails if any of `outputs` is one of `inputs`, under whatever name.
void check_distinct(std::span<const std::filesystem::path> outputs,
                    std::span<const std::filesystem::path> inputs);

/// Writes `bytes` beside `path` and renames them over it, so that a failure leaves the old file.
void replace_file(const std::filesystem::path& path, std::string_view bytes,
                  Sync sync = Sync::kNow);

}  // namespace narrowcast
