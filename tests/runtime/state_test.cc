#include "backends/cpu/compile.h"
#include "backends/cpu/lowering.h"
#include "reference/reference.h"
#include "runtime/interpreted_program.h"

namespace narrowcast::runtime {
namespace {

using testing::HasSubstr;

constexpr int64_t kBatch = 2;
constexpr int64_t kHeads = 4;
constexpr int64_t kHeadSize = 32;

// One layer of GPT-2, with its attention spelled out as exporters do, or as one operator. The last
// node fails for a `pick` that is out of range, which is after the cache has been appended to.
ir::Module decoder_layer(bool spelled_out) {
  const std::string attention =
      spelled_out
          ? "keys = Concat<axis = -2>(past_keys, k) values = Concat<axis = -2>(past_values, v)"
            " turned = Transpose<perm = [0, 1, 3, 2]>(keys) scores = MatMul(q, turned)"
            " scale = Constant<value_float = 0.01>() scaled = Mul(scores, scale)"
            " weights = Softmax(scaled) heads = MatMul(weights, values)"
          : "heads, keys, values = Attention<scale = 0.01>(q, k, v, , past_keys, past_values)";
  return test::with_weights(R"(
      (float[2, N, 128] x, int64[1] pick, float[2, 4, P, 32] past_keys,
       float[2, 4, P, 32] past_values, float[128, 384] w)
      => (float[2, N, 1, 32] y, float[2, 4, T, 32] keys, float[2, 4, T, 32] values) {
        all = MatMul(x, w)
        by_head = Constant<value_ints = [0, 0, 12, 32]>()
        split = Reshape(all, by_head)
        moved = Transpose<perm = [0, 2, 1, 3]>(split)
        q, k, v = Split<axis = 1, num_outputs = 3>(moved) )" +
                                attention + R"(
        merged = Transpose<perm = [0, 2, 1, 3]>(heads)
        y = Gather<axis = 2>(merged, pick) })",
                            23);
}

class Decoding : public testing::TestWithParam<bool> {
 protected:
  // With an empty cache, which a state replaces after its first run.
  static std::vector<Tensor> tokens(int64_t count, int64_t pick = 1) {
    const Tensor empty = Tensor::empty(DType::kF32, {kBatch, kHeads, 0, kHeadSize});
    return {test::random(DType::kF32, {kBatch, count, kHeads * kHeadSize}),
            Tensor::of<int64_t>({1}, {pick}), empty, empty};
  }

  // The same step with no state, on a row-major copy of the cache.
  std::vector<Tensor> uncarried(std::vector<Tensor> inputs, const std::vector<Tensor>& before) {
    inputs[2] = before[1].clone();
    inputs[3] = before[2].clone();
    return program_->run(inputs, pool_);
  }

  ir::Module module_ = decoder_layer(GetParam());
  std::unique_ptr<Program> program_ = cpu::backend().compile(module_);
  Links links_{{1, 2, module_.inputs[2]}, {2, 3, module_.inputs[3]}};
  std::unique_ptr<State> state_ = program_->start(links_);
  ThreadPool pool_{1};
};

struct AttentionWatcher final : Observer {
  const void* keys = nullptr;
  const void* values = nullptr;

  void on_step(const Call& call, double /*seconds*/) override {
    if (call.node.op != ir::Op::FusedAttention) return;
    keys = call.input(1).storage();
    values = call.input(2).storage();
  }
};

TEST_P(Decoding, AStepCopiesNoPastKeys) {
  const std::vector<Tensor> prompt = state_->run(tokens(20), pool_);
  for (int step = 1; step <= 20; ++step) {
    AttentionWatcher attention;
    const std::vector<Tensor> results = state_->run(tokens(1), pool_, &attention);
    ASSERT_EQ(results[1].shape(), (Shape{kBatch, kHeads, 20 + step, kHeadSize}));
    EXPECT_EQ(results[1].data(), prompt[1].data());
    EXPECT_EQ(results[2].data(), prompt[2].data());
    EXPECT_EQ(attention.keys, prompt[1].storage());
    EXPECT_EQ(attention.values, prompt[2].storage());
  }
}

TEST_P(Decoding, ALongStreamMovesItsCacheSeldomAndNoKernelCopiesIt) {
  std::vector<Tensor> last = state_->run(tokens(1), pool_);
  int64_t moved = 0;
  for (int step = 1; step < 500; ++step) {
    std::vector<Tensor> results = state_->run(tokens(1), pool_);
    if (results[1].storage() != last[1].storage()) moved += last[1].bytes();
    last = std::move(results);
  }
  EXPECT_LE(moved, 2 * last[1].bytes());
  state_.reset();
  // Every temporary comes from the workspace, where not even one head's keys would have fitted.
  const int64_t workspace = dynamic_cast<const InterpretedProgram&>(*program_).workspace_bytes();
  EXPECT_GT(workspace, 0);
  EXPECT_LT(workspace, last[1].bytes() / (kBatch * kHeads));
}

TEST_P(Decoding, ResultsEqualTheUncarriedRunsAndNeverChange) {
  std::vector<std::vector<Tensor>> handed{state_->run(tokens(3), pool_)};
  std::vector<std::vector<Tensor>> expected{
      {handed[0][0].clone(), handed[0][1].clone(), handed[0][2].clone()}};
  for (const int64_t count : {1, 1, 1, 1, 5, 2, 1, 40, 1}) {
    const std::vector<Tensor> inputs = tokens(count);
    expected.push_back(uncarried(inputs, expected.back()));
    handed.push_back(state_->run(inputs, pool_));
  }
  state_.reset();
  EXPECT_EQ(handed, expected);
}

TEST_P(Decoding, AFailedStepLeavesTheCacheAsItWas) {
  const std::vector<Tensor> prompt = state_->run(tokens(8), pool_);
  const std::vector<Tensor> inputs = tokens(1);
  const std::vector<Tensor> expected = uncarried(inputs, prompt);
  EXPECT_THAT(test::error_of([&] { state_->run(tokens(2, 99), pool_); }), HasSubstr("99"));
  EXPECT_EQ(state_->run(inputs, pool_), expected);
}

TEST_P(Decoding, StatesOfOneProgramAreIndependent) {
  const std::vector<Tensor> prompt = state_->run(tokens(8), pool_);
  std::vector<Tensor> forked = tokens(1);
  forked[2] = prompt[1];
  forked[3] = prompt[2];
  const std::vector<Tensor> own = tokens(2);
  const std::vector<Tensor> first = state_->run(own, pool_);
  EXPECT_EQ(program_->start(links_)->run(forked, pool_), uncarried(forked, prompt));
  EXPECT_EQ(first, uncarried(own, prompt));
}

INSTANTIATE_TEST_SUITE_P(All, Decoding, testing::Bool());

TEST(State, AppendsInsideABranchAndPassesAnUnchangedTensorThrough) {
  const ir::Module module = test::parse(R"(
      (int64[2, 1] x, bool go, int64[2, N] past, int64[3] kept) => (int64[2, M] present, int64[3] same) {
        same = Identity(kept)
        present = If(go) <then_branch = a () => (int64[2, M] c) {c = Concat<axis = 1>(past, x)},
                          else_branch = b () => (int64[2, M] d) {d = Identity(past)}> })");
  for (const Backend* backend : {&cpu::backend(), &reference::backend()}) {
    const auto program = backend->compile(module);
    const auto state = program->start({{0, 2, module.inputs[2]}, {1, 3, module.inputs[3]}});
    ThreadPool pool(1);
    const auto step = [&](int64_t value, bool go) {
      return state->run(
          std::array{Tensor::of<int64_t>({2, 1}, {value, -value}), Tensor::scalar(go),
                     Tensor::of<int64_t>({2, 1}, {1, -1}), Tensor::of<int64_t>({3}, {value, 0, 0})},
          pool);
    };
    const std::vector<Tensor> first = step(2, true);
    step(9, false);
    const std::vector<Tensor> last = step(3, true);
    EXPECT_EQ(last[0], Tensor::of<int64_t>({2, 3}, {1, 2, 3, -1, -2, -3}));
    EXPECT_EQ(last[1], Tensor::of<int64_t>({3}, {2, 0, 0}));
    EXPECT_EQ(last[0].storage(), first[0].storage());
    EXPECT_EQ(last[1].storage(), first[1].storage());
  }
}

TEST(State, RefusesToCarryAnOutputThatDoesNotFit) {
  const ir::Module module =
      test::parse("(float[2] x) => (float[4] y) {y = Concat<axis = 0>(x, x)}");
  const auto program = cpu::backend().compile(module);
  const auto state = program->start({{0, 0, module.inputs[0]}});
  ThreadPool pool(1);
  const std::array inputs{Tensor::of<float>({2}, {1, 2})};
  EXPECT_EQ(state->run(inputs, pool)[0], Tensor::of<float>({4}, {1, 2, 1, 2}));
  EXPECT_THAT(test::error_of([&] { state->run(inputs, pool); }), HasSubstr("cannot be carried"));
}

}  // namespace
}  // namespace narrowcast::runtime
