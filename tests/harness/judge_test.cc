#include "harness/judge.h"

#include "backends/cpu/compile.h"
#include "backends/cpu/kernels.h"
#include "runtime/interpreted_program.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::harness {
namespace {

using State = KernelResult::State;
using Sabotage = std::function<void(const runtime::Kernel&, const runtime::Call&)>;

// Judges each problem with `sabotage` in place of the kernels of `op`.
std::vector<State> states_of(const std::string& batch, Op op, const Sabotage& sabotage) {
  const auto make_kernel = [&](const ir::Module& module, const ir::Node& node) -> runtime::Kernel {
    runtime::Kernel kernel = cpu::kernel_for(module, node);
    if (node.op != op) return kernel;
    return [kernel, sabotage](const runtime::Call& call) { sabotage(kernel, call); };
  };
  const auto compile = [&](ir::Module module) {
    cpu::lower(module);
    return std::make_unique<runtime::InterpretedProgram>(module, make_kernel);
  };
  ThreadPool pool(1);
  std::vector<State> states;
  for (const Problem& problem : read_problems(words_of(batch)))
    states.push_back(judge(problem, compile, pool).state);
  return states;
}

void run_as_it_is(const runtime::Kernel& kernel, const runtime::Call& call) { kernel(call); }

void drop_the_last_column(const runtime::Kernel& kernel, const runtime::Call& call) {
  const Tensor shorter = sliced(call.input(0), 1, 0, call.input(0).shape()[1] - 1);
  std::vector operands(call.inputs.begin(), call.inputs.end());
  operands[0] = &shorter;
  kernel({call.node, operands, call.outputs, call.pool});
}

Sabotage scale_one_element(float factor) {
  return [factor](const runtime::Kernel& kernel, const runtime::Call& call) {
    kernel(call);
    call.outputs[0].mutable_data<float>()[0] *= factor;
  };
}

TEST(Judge, CatchesAReductionThatMissesItsTail) {
  const std::string batch =
      "--reduction --sdt=f32,bf16,s8 --ddt=f32,f16,s32 --alg=sum,mul,mean,max,min 200x17:200x1 "
      "--sdt= --alg=norm_lp_sum --p=1,2,3 200x17:200x1";
  EXPECT_THAT(states_of(batch, Op::FusedReduction, run_as_it_is),
              testing::Each(testing::AnyOf(State::kPassed, State::kMistrusted)));
  EXPECT_THAT(states_of(batch, Op::FusedReduction, drop_the_last_column),
              testing::AllOf(testing::SizeIs(54), testing::Each(State::kFailed)));
}

TEST(Judge, TheThresholdFollowsTheResultType) {
  EXPECT_THAT(states_of("--reduction --alg=max --ddt=f32,f16 5x40:5x1", Op::FusedReduction,
                        scale_one_element(1.000001F)),
              testing::ElementsAre(State::kFailed, State::kPassed));
}

TEST(Judge, CatchesOneWrongElementOfTheOtherKernels) {
  const Sabotage slightly = scale_one_element(1.01F);
  EXPECT_THAT(states_of("--matmul 9x70:70x33 --conv ic5ih9oc7kh2", Op::FusedProduct, slightly),
              testing::ElementsAre(State::kFailed, State::kFailed));
  EXPECT_THAT(states_of("--lstm t4mb3slc5dhc20", Op::FusedRecurrence, slightly),
              testing::ElementsAre(State::kFailed));
  EXPECT_THAT(states_of("--graph norms", Op::FusedNorm, slightly),
              testing::ElementsAre(State::kFailed));
}

TEST(Judge, MistrustsResultsThatAreMostlyZero) {
  EXPECT_THAT(
      states_of("--reduction --attr-post-ops=linear 20x3:20x1", Op::FusedReduction, run_as_it_is),
      testing::ElementsAre(State::kMistrusted));
}

}  // namespace
}  // namespace narrowcast::harness
