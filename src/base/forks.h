#pragma once

#include <mutex>

namespace narrowcast {

/// One mutex for the whole process, for short sections. fork() waits for it, so a
/// child never inherits it locked, nor what it guards half changed.
std::mutex& fork_safe_mutex();

/// Greater in a forked child than in its parent.
int fork_depth();

}  // namespace narrowcast
