#pragma once

#include <filesystem>
#include <string>

namespace narrowcast {

/// How many processors this process can keep busy: those of its affinity mask, or fewer if a
/// container's quota of processor time says so.
int usable_processors();

/// The least quota among this process's control groups and those above them, in processors.
/// Infinite if there is none. `root` is that of the file system.
double processor_quota(const std::filesystem::path& root = "/");

/// What the processor calls itself, or else the machine's architecture.
std::string processor_name();

/// The instruction set of this thread's kernels, by its place in kernels::instruction_sets(). It is
/// negative for the process's own. A ThreadPool's workers take their caller's.
inline constinit thread_local int thread_instruction_set = -1;

}  // namespace narrowcast
