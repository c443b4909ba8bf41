#include "base/processors.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <map>

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

double quota_among(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("groups" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const double quota = processor_quota(root);
  fs::remove_all(root);
  return quota;
}

TEST(ProcessorQuota, IsTheLeastOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_among({{"proc/self/cgroup", "0::/pod/app\n"},
                         {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                         {"sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"}}),
            2.5);
}

TEST(ProcessorQuota, IsFoundWhereAContainerSeesOnlyItsOwnGroup) {
  EXPECT_EQ(quota_among({{"proc/self/cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            0.5);
}

TEST(ProcessorQuota, IsInfiniteWithoutALimit) {
  EXPECT_EQ(quota_among({}), INFINITY);
  EXPECT_EQ(quota_among({{"proc/self/cgroup", "1:cpu:/\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            INFINITY);
}

}  // namespace
}  // namespace narrowcast
