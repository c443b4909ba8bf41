#include "base/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include "narrowcast/error.h"
#include "support.h"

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
  EXPECT_EQ(test::error_of([&] { pool.run(100, kCostly, failing); }), "task 90");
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

TEST(ThreadPool, WorksInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(2);
  const pid_t child = fork();
  if (child == 0) {
    const int64_t sum = sum_of_tasks(*pool, 100);
    pool.reset();
    _exit(sum == 5050 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace narrowcast
