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

/// Fails unless replace_file could write `path`.
void check_replaceable(const std::filesystem::path& path);

/// Fails if any of `outputs` is one of `inputs`, under whatever name.
void check_distinct(std::span<const std::filesystem::path> outputs,
                    std::span<const std::filesystem::path> inputs);

/// Writes `bytes` beside `path` and renames them over it, so that a failure leaves the old file.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace narrowcast
