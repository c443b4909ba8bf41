#include "analysis/calibration.h"

#include "passes/passes.h"
#include "reference/reference.h"
#include "rewrite/expand.h"
#include "support.h"

namespace narrowcast::analysis {
namespace {

Calibration calibrated(const ir::Module& module, const Tensor& x, ThreadPool& pool) {
  Calibration calibration(module, &pool);
  reference::compile_precise(module)->run({&x, 1}, pool, &calibration);
  return calibration;
}

TEST(Calibration, CarriesOverToAConvolutionThatTookInItsNorm) {
  const ir::Module original = test::parse(R"((float[1, 1, 40000] x) => (float[] y)
      <float[1, 1, 3] w = {1, 0, 0}, float[1] gain = {-3}, float[1] zero = {0}, float[1] one = {1}> {
      c = Conv<pads = [0, 2]>(x, w)
      y = BatchNormalization<epsilon = 0.0>(c, gain, zero, zero, one) })");
  ir::Module folded = original;
  passes::fold_into_convs(folded, [](const ir::Node&) { return false; });
  passes::eliminate_dead_code(folded);
  ASSERT_EQ(test::operators_of(folded), "Conv");
  std::vector<float> x(40000, 1);
  x[20000] = -2;
  x[39999] = 0.25;
  ThreadPool pool(2);
  const auto carried =
      calibrated(original, Tensor::of({1, 1, 40000}, x), pool).carried_over(folded);
  if (!carried) FAIL() << "nothing was carried over";
  const Statistics y = (*carried)[folded.graph.outputs[0]];
  EXPECT_EQ(std::tuple(y.low, y.high, y.smallest), std::tuple(-3.0, 6.0, 0.75));
  EXPECT_EQ(carried->total_multiply_adds(), 3 * 40000);
}

TEST(Calibration, DoesNotCarryOverToValuesThatItNeverSaw) {
  const ir::Module original = test::parse("(float[4] x) => (float[4] y) { y = Softmax(x) }");
  ir::Module expanded = original;
  expand(expanded);
  ThreadPool pool(1);
  EXPECT_FALSE(calibrated(original, test::random(DType::kF32, {4}), pool).carried_over(expanded));
}

}  // namespace
}  // namespace narrowcast::analysis
