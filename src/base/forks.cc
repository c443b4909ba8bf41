#include "base/forks.h"

#include <pthread.h>

namespace narrowcast {
namespace {

std::mutex mutex;
int depth = 0;

void before_fork() noexcept { mutex.lock(); }

void in_parent() noexcept { mutex.unlock(); }

void in_child() noexcept {
  ++depth;
  mutex.unlock();
}

[[maybe_unused]] const int registered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

std::mutex& fork_safe_mutex() { return mutex; }

int fork_depth() { return depth; }

}  // namespace narrowcast
