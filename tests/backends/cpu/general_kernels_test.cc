// Kernels whose paths depend on the width of a vector, against strict mode's plain ones.
#include <fmt/format.h>

#include "backends/cpu/compile.h"
#include "reference/reference.h"
#include "support.h"

namespace narrowcast::cpu {
namespace {

FOR_EACH_INSTRUCTION_SET(GeneralKernels);

// `body` makes y from x, whose values are from -4 to 4 and whose rows are `width` long.
void expect_as_strict(const std::string& body, double tolerance = 0) {
  const ir::Module module = test::parse("(float[2, 3, 9, W] x) => (float[] y) {" + body + "}");
  const auto fast = compile(module);
  const auto strict = reference::compile_strict(module);
  ThreadPool pool(1);
  for (const int64_t width : {3, 8, 17, 32, 47, 150}) {
    const std::vector x{test::random(DType::kF32, {2, 3, 9, width}, -4, 4)};
    EXPECT_LE(test::distance(fast->run(x, pool)[0], strict->run(x, pool)[0]), tolerance)
        << body << " at width " << width;
  }
}

TEST_P(GeneralKernels, ChainsMixTypes) {
  for (const int type : {2, 3, 6, 7}) {
    expect_as_strict(fmt::format(R"(
      top = ReduceMax(x) column = Constant<value_ints = [3]>() m = ReduceMin(x, column)
      a = Abs(x) big = Mul(a, a) i = Cast<to = {0}>(big) j = Cast<to = {0}>(top)
      d = Div(i, j) r = Mod(i, j) p = Mul(d, r) same = Equal(d, r) less = Less(m, x)
      other = Not(same) both = And(other, less) w = Where(both, p, i) y = Cast<to = 1>(w))",
                                 type));
  }
  expect_as_strict("s = Sin(x) c = Cos(x) t = Atan(x) a = Abs(t) p = Pow(a, s) y = Min(p, c)",
                   1e-6);
  expect_as_strict(R"(s = Constant<value_floats = [0.01, 0.02, 0.5]>()
    q = QuantizeLinear(x, s) y = DequantizeLinear(q, s))");
}

TEST_P(GeneralKernels, ScansAndSelectionsRunAlongEachAxis) {
  for (const int axis : {1, 2, 3}) {
    for (const int flag : {0, 1}) {
      const auto expect = [&](fmt::format_string<const int&, const int&> body, double tolerance) {
        expect_as_strict(fmt::format(body, axis, flag), tolerance);
      };
      expect("a = Constant<value_int = {0}>() y = CumSum<reverse = {1}, exclusive = {1}>(x, a)",
             1e-5);
      expect(R"(r = Round(x) i = ArgMax<axis = {0}, select_last_index = {1}>(r)
        y = GatherElements<axis = {0}>(x, i))",
             0);
      expect(R"(r = Round(x) k = Constant<value_ints = [3]>()
        v, i = TopK<axis = {0}, largest = {1}>(r, k)
        y = ScatterElements<axis = {0}, reduction = "add">(x, i, v))",
             0);
    }
    expect_as_strict(fmt::format("y = LogSoftmax<axis = {}>(x)", axis), 3e-6);
  }
}

TEST_P(GeneralKernels, ResamplingStretchesAndShrinks) {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* scales : {"2.0, 2.0", "0.6, 0.7", "1.0, 0.4", "1.5, 3.3"}) {
      expect_as_strict(fmt::format(R"(s = Constant<value_floats = [1.0, 1.0, {}]>()
        y = Resize<mode = "{}">(x, , s))",
                                   scales, mode),
                       3e-6);
    }
  }
  const std::string window = "<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)";
  expect_as_strict("y = MaxPool" + window);
  expect_as_strict("y = AveragePool" + window, 1e-6);
}

TEST_P(GeneralKernels, GridsSampleFewChannelsAndMany) {
  for (const char* image : {"Identity(x)", "Transpose<perm = [0, 3, 1, 2]>(x)"}) {
    for (const char* padding : {"zeros", "border"}) {
      expect_as_strict(fmt::format(R"(shape = Constant<value_ints = [2, -1, 3, 2]>()
        both = Concat<axis = 3>(x, x) pairs = Reshape(both, shape) four = Constant<value_float = 4.0>()
        grid = Div(pairs, four) i = {} y = GridSample<padding_mode = "{}">(i, grid))",
                                   image, padding),
                       2e-4);
    }
  }
}

TEST_P(GeneralKernels, BatchesOfSmallProductsHaveAnyWidth) {
  const std::string transposed = "t = Transpose<perm = [0, 1, 3, 2]>(x) n = Neg(x)";
  expect_as_strict(transposed + "y = MatMul(t, n)", 3e-5);
  expect_as_strict(transposed + "y = MatMul(n, t)", 1e-3);
}

}  // namespace
}  // namespace narrowcast::cpu
