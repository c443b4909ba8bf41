#include "base/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include "narrowcast/error.h"
#include "narrowcast/interruption.h"

namespace narrowcast {
namespace {

constexpr int64_t kCostly = 1'000'000;

int64_t sum_of_tasks(ThreadPool& pool, int64_t count) {
  std::atomic<int64_t> sum = 0;
  pool.run(count, kCostly, [&](int64_t task, int) { sum += task + 1; });
  return sum;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  ThreadPool pool(3);
  for (int round = 0; round < 2000; ++round) {
    const int64_t count = round % 11;
    ASSERT_EQ(sum_of_tasks(pool, count), count * (count + 1) / 2);
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(2);
  const auto failing = [](int64_t task, int) {
    if (task == 90) throw Error("task 90");
  };
  EXPECT_THAT([&] { pool.run(100, kCostly, failing); }, testing::ThrowsMessage<Error>("task 90"));
  EXPECT_EQ(sum_of_tasks(pool, 100), 5050);
}

TEST(ThreadPool, ServesSeveralCallersAndNestedJobs) {
  ThreadPool pool(2);
  std::atomic<int64_t> total = 0;
  const auto caller = [&] {
    for (int round = 0; round < 200; ++round) {
      pool.run(4, kCostly, [&](int64_t, int) { total += sum_of_tasks(pool, 4); });
    }
  };
  std::thread other(caller);
  caller();
  other.join();
  EXPECT_EQ(total, 2 * 200 * 4 * 10);
}

TEST(ThreadPool, AnInterruptionEndsAJobThatWouldTakeDays) {
  struct Stop {};
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    {
      const Interruption interruption([] { throw Stop(); }, std::chrono::milliseconds(0));
      EXPECT_THROW(pool.run(int64_t{1} << 50, kCostly, [](int64_t, int) {}), Stop);
    }
    EXPECT_EQ(sum_of_tasks(pool, 100), 5050);
  }
}

TEST(ThreadPool, AnInterruptionReachesAWorkersEndlessTask) {
  struct Stop {};
  ThreadPool pool(2);
  for (const bool caller_finishes : {false, true}) {
    std::atomic<int> arrived = 0;
    const auto start = std::chrono::steady_clock::now();
    const Interruption interruption(
        [&] {
          if (arrived == 2 &&
              std::chrono::steady_clock::now() > start + std::chrono::milliseconds(50))
            throw Stop();
        },
        std::chrono::milliseconds(0));
    const auto task = [&](int64_t, int thread) {
      for (++arrived; arrived < 2;) std::this_thread::yield();
      while (thread > 0 || !caller_finishes) Interruption::check();
    };
    EXPECT_THROW(pool.run(2, kCostly, task), Stop);
  }
  EXPECT_EQ(sum_of_tasks(pool, 100), 5050);
}

// Returns only if two threads are in the job at once.
void meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.run(2, kCostly, [&](int64_t, int) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
}

TEST(ThreadPool, AChildForkedDuringAJobGetsWorkersOfItsOwn) {
  auto pool = std::make_unique<ThreadPool>(2);
  std::atomic<int> working = 0;
  std::atomic<bool> forked = false;
  std::thread other([&] {
    pool->run(2, kCostly, [&](int64_t, int) {
      for (++working; !forked;) std::this_thread::yield();
    });
  });
  while (working < 2) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // A deadlock becomes a failure.
    meet(*pool);
    const int64_t sum = sum_of_tasks(*pool, 100);
    pool.reset();
    _exit(sum == 5050 ? 0 : 1);
  }
  forked = true;
  other.join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace narrowcast
