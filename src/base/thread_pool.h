#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "base/function_ref.h"

namespace narrowcast {

/// A fork-join pool in which the caller works too. Each thread starts on its own range of tasks,
/// which keeps its cache warm, and then steals from the others. The caller never waits for a worker
/// that has not started. A forked child starts its own workers when it first needs them.
class ThreadPool {
 public:
  /// `thread` is below size(), and no two threads of one job share it.
  using Task = FunctionRef<void(int64_t task, int thread)>;

  /// Zero means one thread for each processor that this process may use.
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(lanes_.size()); }

  /// Runs tasks 0 to count - 1, and rethrows what one of them throws. `cost` is a task's rough
  /// time in nanoseconds. A job too small to share, or one that finds the pool busy, runs on the
  /// caller alone. An Interruption of the caller ends it between two tasks, or wherever a task
  /// checks for one, on any thread.
  void run(int64_t count, int64_t cost, Task task);

  /// Splits 0 to count - 1 into ranges of `grain` items, each costing about `item_cost`.
  void run_ranges(int64_t count, int64_t grain, double item_cost,
                  FunctionRef<void(int64_t begin, int64_t end)> range);

 private:
  enum State : uint8_t { kIdle, kPosted, kWorking, kStopped };
  struct alignas(128) Lane {
    std::atomic<int> state = kIdle;  // An int, which is what a futex waits on.
    alignas(64) std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void start();
  bool acquire();
  void serve(int thread);
  void work(int thread);
  void record_failure();
  void wait_for(int thread);
  void stop();

  std::vector<Lane> lanes_;
  std::unique_ptr<std::vector<std::thread>> workers_;
  /// fork_depth() of the process that started the workers.
  std::atomic<int> fork_depth_;
  std::atomic_flag busy_;
  const Task* task_ = nullptr;
  int instruction_set_ = -1;
  std::atomic_flag failed_;
  std::exception_ptr failure_;
};

}  // namespace narrowcast
