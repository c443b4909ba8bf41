#include "targets/c/schedule.h"

#include "integer/lower.h"
#include "integer/simplify.h"
#include "narrowcast/model.h"
#include "targets/c/arena.h"

namespace narrowcast::targets::c {
namespace {

Network network_of(const std::string& graph) {
  const Model model = Model::from_text(R"(<ir_version: 10, opset_import: ["": 17]> g )" + graph);
  return integer::lower(integer::simplified(model.module()));
}

Schedule in_bytes(const Network& network) {
  return make_schedule(network, std::vector<Codes>(network.buffers.size()));
}

TEST(DeviceSchedule, AWindowKeepsOnlyTheLinesThatItSpans) {
  const Network network = network_of(R"((float[1, 4, 100, 10] x) => (float[] y) {
      a = MaxPool<kernel_shape = [5, 1]>(x)
      y = MaxPool<kernel_shape = [3, 10], strides = [48, 1]>(a) })");
  const Schedule schedule = in_bytes(network);
  constexpr int64_t kLine = 4 * 10;
  EXPECT_EQ(schedule.bytes[network.layers[0].output], 5 * kLine);
  EXPECT_EQ(schedule.bytes[network.layers[1].output], 3 * kLine);
  EXPECT_LT(plan_arena(network, schedule).bytes, 9 * kLine);
}

TEST(DeviceSchedule, ALayerOverwritesAnOperandOnlyAfterItsLastReader) {
  const Network network = network_of(R"((float[1, 1000] x) => (float[] y) {
      s = Softmax(x) y = Add(s, x) })");
  const Arena arena = plan_arena(network, in_bytes(network));
  EXPECT_NE(arena.offsets[network.layers[1].output], arena.offsets[network.layers[0].output]);
  EXPECT_LT(arena.bytes, 2100);
}

}  // namespace
}  // namespace narrowcast::targets::c
