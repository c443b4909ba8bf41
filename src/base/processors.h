#pragma once

#include <filesystem>

namespace narrowcast {

/// How many processors this process can keep busy: those of its affinity mask, or fewer if a
/// container's quota of processor time says so.
int usable_processors();

/// The least quota among this process's control groups and those above them, in processors.
/// Infinite if there is none. `root` is that of the file system.
double processor_quota(const std::filesystem::path& root = "/");

}  // namespace narrowcast
