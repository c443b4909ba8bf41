#pragma once

#include <mutex>

namespace narrowcast {

/// A process-wide mutex for short critical sections. fork() takes it first, so a child never
/// inherits it locked, or sees the data that it guards half updated.
std::mutex& fork_safe_mutex();

/// How many forks lie behind this process. A change shows that the code now runs in a child.
int fork_depth();

}  // namespace narrowcast
