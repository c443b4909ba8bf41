#include "base/processors.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

// Version 2 has both numbers in one file. No limit is "max" there, and -1 in version 1.
double quota_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

double processor_quota(const fs::path& root) {
  double least = INFINITY;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    // In a container the top of the tree may be its own group, whatever the path says.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, quota_of(group));
    for (const fs::path& name : fs::path(path).relative_path())
      least = std::min(least, quota_of(group /= name));
  }
  return least;
}

int usable_processors() {
  cpu_set_t allowed;
  const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  // Rounded down: threads that outrun the quota are all stopped until its next period.
  return static_cast<int>(std::clamp<double>(processor_quota(), 1, count));
}

}  // namespace narrowcast
