#include "base/files.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "support.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

TEST(ReplaceFile, AFailedWriteLeavesTheEarlierFileAndNothingElse) {
  const fs::path folder = fs::path(testing::TempDir()) / ("replace-" + std::to_string(getpid()));
  fs::create_directories(folder);
  const fs::path path = folder / "model.onnx";
  replace_file(path, "earlier");

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tiny{16, limit.rlim_max};
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string message = test::error_of([&] { replace_file(path, std::string(100, 'x')); });
  setrlimit(RLIMIT_FSIZE, &limit);

  EXPECT_THAT(message, testing::HasSubstr("cannot write " + path.string()));
  EXPECT_EQ(map_file(path).bytes, "earlier");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace narrowcast
