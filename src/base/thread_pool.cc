#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <tuple>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "base/forks.h"
#include "base/poller.h"
#include "base/processors.h"
#include "narrowcast/interruption.h"

namespace narrowcast {
namespace {

constexpr int kMostThreads = 1024;
constexpr int64_t kSmallestJobNs = 100;
// Below this, moving the data between cores costs more than a second core saves.
constexpr int64_t kSmallestSharedJobNs = 6000;
// Workers spin this long before they sleep, which covers the serial steps of a run. Waking a thread
// takes tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(500);

int thread_count(int requested) {
  if (requested < 0 || requested > kMostThreads) {
    fail("the thread count must be from 0 (all processors) to {}, not {}", kMostThreads, requested);
  }
  return requested > 0 ? requested : usable_processors();
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

using Waited = std::chrono::steady_clock::duration;

// Spins for a while, and from then on calls `sleep` with the time so far.
void wait_while(const std::atomic<int>& state, int value, FunctionRef<void(Waited)> sleep) {
  const auto start = std::chrono::steady_clock::now();
  for (unsigned spins = 1; state.load(std::memory_order_acquire) == value; ++spins) {
    relax();
    if (spins % 256 != 0) continue;
    // Where threads outnumber free cores, the one that we wait for may need this core.
    std::this_thread::yield();
    if (const Waited waited = std::chrono::steady_clock::now() - start; waited > kSpinTime) {
      sleep(waited);
    }
  }
}

// Ends a worker's task once its job has failed.
struct Abandoned {};

}  // namespace

ThreadPool::ThreadPool(int threads) : lanes_(thread_count(threads)), fork_depth_(fork_depth()) {
  try {
    start();
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", size(), error.what());
  }
}

ThreadPool::~ThreadPool() {
  if (fork_depth_ == fork_depth()) {
    stop();
  } else {
    std::ignore = workers_.release();  // A forked child has none of these threads to join.
  }
}

void ThreadPool::start() {
  std::ignore = workers_.release();  // Those of a parent process.
  workers_ = std::make_unique<std::vector<std::thread>>();
  for (int thread = 1; thread < size(); ++thread) {
    workers_->emplace_back([this, thread] { serve(thread); });
  }
}

bool ThreadPool::acquire() {
  if (fork_depth_ != fork_depth()) {
    const std::scoped_lock lock(fork_safe_mutex());
    if (fork_depth_ == fork_depth()) return false;
    // The fork may have come in the middle of another thread's job.
    for (Lane& lane : lanes_) lane.state = kIdle;
    failure_ = nullptr;
    failed_.clear();
    busy_.clear();
    try {
      start();
    } catch (const std::system_error&) {  // NOLINT(*-empty-catch): the caller does their share.
    }
    fork_depth_ = fork_depth();
  }
  return !busy_.test_and_set();
}

void ThreadPool::stop() {
  for (Lane& lane : lanes_) {
    lane.state = kStopped;
    lane.state.notify_all();
  }
  for (std::thread& worker : *workers_) worker.join();
}

void ThreadPool::serve(int thread) {
  std::atomic<int>& state = lanes_[thread].state;
  const Interruption after_failure(
      [this] {
        if (failed_.test(std::memory_order_relaxed)) throw Abandoned();
      },
      std::chrono::milliseconds(10));
  for (;;) {
    wait_while(state, kIdle, [&](Waited) { state.wait(kIdle); });
    int seen = kPosted;
    if (state.compare_exchange_strong(seen, kWorking)) {
      thread_instruction_set = instruction_set_;
      work(thread);
      state = kIdle;
    } else if (seen == kStopped) {
      return;
    }
  }
}

void ThreadPool::work(int thread) {
  try {
    for (int step = 0; step < size(); ++step) {
      Lane& lane = lanes_[(thread + step) % size()];
      for (int64_t task = lane.next++; task < lane.end; task = lane.next++) {
        if (failed_.test(std::memory_order_relaxed)) return;
        (*task_)(task, thread);
        if (thread == 0) Interruption::check();
      }
    }
  } catch (...) {
    record_failure();
  }
}

void ThreadPool::record_failure() {
  if (!failed_.test_and_set()) failure_ = std::current_exception();
}

// The caller must go on polling, so it naps, each time for a small share of the wait so far.
void ThreadPool::wait_for(int thread) {
  wait_while(lanes_[thread].state, kWorking, [&](Waited waited) {
    std::this_thread::sleep_for(std::min<Waited>(waited / 64, std::chrono::milliseconds(5)));
    try {
      if (!failed_.test()) Interruption::check();
    } catch (...) {
      record_failure();
    }
  });
}

void ThreadPool::run(int64_t count, int64_t cost, Task task) {
  const bool small = count < 2 || cost < divide_up(kSmallestSharedJobNs, count);
  if (small || size() == 1 || !acquire()) {
    for (int64_t index = 0; index < count; ++index) {
      task(index, 0);
      if (!small) Interruption::check();
    }
    // A node may run any number of small jobs.
    thread_local Poller between_jobs;
    if (small) between_jobs.advance(kSmallestJobNs + (count * cost));
    return;
  }
  task_ = &task;
  instruction_set_ = thread_instruction_set;
  const int threads = static_cast<int>(std::min<int64_t>(size(), count));
  for (int thread = 0; thread < size(); ++thread) {
    lanes_[thread].next.store(count * thread / threads, std::memory_order_relaxed);
    lanes_[thread].end = std::min(count, count * (thread + 1) / threads);
  }
  for (int thread = 1; thread < threads; ++thread) {
    lanes_[thread].state = kPosted;
    lanes_[thread].state.notify_all();
  }
  work(0);
  for (int thread = 1; thread < threads; ++thread) {
    int seen = kPosted;
    if (!lanes_[thread].state.compare_exchange_strong(seen, kIdle)) wait_for(thread);
  }
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  failed_.clear();
  busy_.clear();
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::run_ranges(int64_t count, int64_t grain, double item_cost,
                            FunctionRef<void(int64_t, int64_t)> range) {
  grain = std::max<int64_t>(grain, 1);
  const auto cost = static_cast<int64_t>(static_cast<double>(grain) * item_cost);
  run(divide_up(count, grain), cost,
      [&](int64_t task, int) { range(task * grain, std::min(count, (task + 1) * grain)); });
}

}  // namespace narrowcast
