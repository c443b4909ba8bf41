#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace narrowcast {

/// A file's bytes, mapped read-only for as long as any copy of `owner` lives.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

MappedFile map_file(const std::filesystem::path& path);

/// Fails unless replace_file could write `path`.
void check_replaceable(const std::filesystem::path& path);

/// Writes `bytes` beside `path` and renames them over it, so that a failure leaves the old file.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace narrowcast
