#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "base/files.h"
#include "onnx_io/onnx_io.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::onnx_io {
namespace {

namespace fs = std::filesystem;

// They take 30 kB.
ir::Module with_random_weights() {
  ir::Module module = test::parse(R"((float[50, 75] x) => (float[50, 75] y)
    <float[1] a = {0}, float[1] b = {0}> { p = Mul(a, b) y = Mul(x, p) })");
  const ir::Node& product = module.graph.nodes[0];
  for (const ir::ValueId weights : product.inputs) {
    const Tensor values = permuted(test::random(DType::kF32, {75, 50}), {1, 0});
    module.values[weights].constant = values;
    module.values[weights].type.shape = values.shape();
  }
  return module;
}

class Save : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  fs::path model() const { return folder_ / "model.onnx"; }
  std::set<fs::path> files() const { return {fs::directory_iterator(folder_), {}}; }

  void save_apart(const ir::Module& module, const std::vector<fs::path>& sources = {}) const {
    save(module, model(), sources, 0);
  }
  bool holds(const ir::Module& module) const {
    return serialize(load(model())) == serialize(module);
  }

  // Ends the process. `handler` is called when a file outgrows `room`.
  void save_on_a_full_disk(const ir::Module& module, void (*handler)(int), rlim_t room) const {
    const rlimit limit{room, room};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::ignore = std::signal(SIGXFSZ, handler);
    _exit(test::error_of([&] { save_apart(module); }).starts_with("cannot write") ? 2 : 0);
  }

 private:
  fs::path folder_ = fs::path(testing::TempDir()) / ("save-" + std::to_string(getpid()));
};

TEST_F(Save, OnlyAModelThatDoesNotFitOneFileGetsExternalData) {
  const ir::Module module = with_random_weights();
  const auto [again, size] = read_back(module);
  EXPECT_EQ(serialize(again), serialize(module));
  EXPECT_EQ(size, serialize(module).size());
  save(module, model(), {}, size);
  EXPECT_EQ(map_file(model()).bytes, serialize(module));
  save(module, model(), {}, size - 1);
  EXPECT_EQ(files().size(), 2);
  EXPECT_LT(fs::file_size(model()), 1000);
  EXPECT_TRUE(holds(module));
}

TEST_F(Save, TheEarlierDataGoesWithTheEarlierModel) {
  save_apart(with_random_weights());
  const ir::Module second = with_random_weights();
  for (int time = 0; time < 2; ++time) {
    save_apart(second);
    EXPECT_EQ(files().size(), 2);
    EXPECT_TRUE(holds(second));
  }
  save(second, model(), {});
  EXPECT_EQ(files(), std::set{model()});
}

TEST_F(Save, DataStaysIfItIsASourceOrAnotherModels) {
  const ir::Module first = with_random_weights();
  save_apart(first);
  const fs::path renamed = model().replace_filename("renamed.onnx");
  fs::rename(model(), renamed);
  save_apart(with_random_weights());
  const fs::path source = load(model()).metadata.files.at(1);
  save_apart(with_random_weights(), {source});
  EXPECT_TRUE(fs::exists(source));
  EXPECT_EQ(serialize(load(renamed)), serialize(first));
}

TEST_F(Save, DataStaysForACopyOfTheEarlierModel) {
  const ir::Module first = with_random_weights();
  save_apart(first);
  const fs::path backup = model().replace_filename("backup");
  fs::copy_file(model(), backup);
  save_apart(with_random_weights());
  EXPECT_EQ(serialize(load(backup)), serialize(first));
}

TEST_F(Save, AFullDiskOrAKillLeavesTheEarlierModelWhole) {
  const ir::Module earlier = with_random_weights();
  save_apart(earlier);
  const std::set<fs::path> before = files();
  ir::Module later = with_random_weights();
  later.metadata.documentation.assign(100000, 'x');
  // Part of the way through the data, and through the model that follows it.
  for (const rlim_t room : {20000, 50000}) {
    EXPECT_EXIT(save_on_a_full_disk(later, SIG_IGN, room), testing::ExitedWithCode(2), "");
    EXPECT_EQ(files(), before);
    EXPECT_TRUE(holds(earlier));
  }
  for (const rlim_t room : {20000, 50000}) {
    const auto kill = [](int) { std::ignore = std::raise(SIGKILL); };
    EXPECT_EXIT(save_on_a_full_disk(later, kill, room), testing::KilledBySignal(SIGKILL), "");
    EXPECT_TRUE(holds(earlier));
  }
}

}  // namespace
}  // namespace narrowcast::onnx_io
