#include "analysis/growing_values.h"

#include "support.h"

namespace narrowcast::analysis {
namespace {

TEST(GrowingValues, EndAtANormThatIsSpelledOutAndReturnWithAResidual) {
  const ir::Module module = test::parse(R"((float[4, 8] x) =>
      (float[] scaled, float[] divided, float[] gate, float[] gated, float[] sum)
      <float two = {2}, float tiny = {1e-6}> {
        squares = Pow(x, two) mean = ReduceMean(squares) safe = Add(mean, tiny) size = Sqrt(safe)
        inverse = Reciprocal(size) scaled = Mul(x, inverse) divided = Div(x, size)
        gate = Sigmoid(x) gated = Mul(gate, x) sum = Add(divided, x) })");
  const std::vector<bool> growing = find_growing_values(module);
  std::vector<bool> outputs;
  for (const ir::ValueId id : module.graph.outputs) outputs.push_back(growing[id]);
  EXPECT_EQ(outputs, (std::vector{false, false, false, true, true}));
}

}  // namespace
}  // namespace narrowcast::analysis
