#include <cstdlib>
#include <set>

#include "backends/cpu/compile.h"
#include "backends/cpu/fusions.h"
#include "kernels/isa.h"
#include "onnx_io/onnx_io.h"
#include "passes/passes.h"
#include "properties/agreement.h"
#include "reference/reference.h"
#include "repairs/range_safe.h"
#include "rewrite/expand.h"
#include "support.h"

namespace narrowcast {
namespace {

using test::RandomGraph;
using testing::AssertionResult;

uint64_t setting(const char* name, uint64_t absent) {
  const char* text = std::getenv(name);
  return text ? std::stoull(text) : absent;
}

void for_each_graph(FunctionRef<AssertionResult(const RandomGraph&, uint64_t seed)> property) {
  const uint64_t first = setting("NARROWCAST_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("NARROWCAST_SEEDS", 400); ++seed) {
    RandomGraph graph;
    AssertionResult result = testing::AssertionFailure();
    try {
      graph = test::random_graph(seed);
      result = property(graph, seed);
    } catch (const std::exception& error) {
      result << error.what();
    }
    if (!result) {
      ADD_FAILURE() << "seed " << seed << ": " << result.message();
      ADD_FAILURE() << onnx_io::to_text(graph.module, 8);
    }
  }
}

std::vector<Tensor> results_of(const std::unique_ptr<runtime::Program>& program,
                               const RandomGraph& graph, int threads = 1) {
  ThreadPool pool(threads);
  return program->run(graph.inputs, pool);
}

TEST(RandomGraphs, FastAgreesWithStrict) {
  const std::vector<std::string> sets = test::instruction_sets();
  for_each_graph([&](const RandomGraph& graph, uint64_t seed) {
    kernels::use_instruction_set(sets[seed % sets.size()]);
    const auto fast = cpu::compile(graph.module);
    const std::vector<Tensor> got = results_of(fast, graph);
    if (results_of(fast, graph, 2) != got) {
      return testing::AssertionFailure() << "a second run gives other bits";
    }
    return test::agree(graph, got, results_of(reference::compile_strict(graph.module), graph));
  });
  kernels::use_instruction_set(sets.front());
}

// Fusions are not here: what they make has no precise mode, and is held to strict mode above.
constexpr std::pair<std::string_view, void (*)(ir::Module&)> kPasses[] = {
    {"dead code", passes::eliminate_dead_code},
    {"fold constants", passes::fold_constants},
    {"fold eagerly", passes::fold_constants_eagerly},
    {"merge duplicates", passes::merge_duplicates},
    {"fold into convs",
     [](Module& module) { passes::fold_into_convs(module, [](const Node&) { return false; }); }},
    {"expand", [](Module& module) { expand(module); }},
    {"simplify arithmetic", cpu::simplify_arithmetic},
    {"make codes unsigned", cpu::make_codes_unsigned},
    {"move codes", cpu::move_codes},
    {"divide before squaring", [](Module& module) { repairs::divide_before_squaring(module); }},
};

TEST(RandomGraphs, EveryPassKeepsPreciseResults) {
  for_each_graph([](const RandomGraph& graph, uint64_t seed) {
    RandomGraph after = graph;
    for (size_t step = 0; step < std::size(kPasses); ++step) {
      const auto& [name, run] = kPasses[(seed + step) % std::size(kPasses)];
      const passes::Pass pass{name, run};
      const RandomGraph before = after;
      passes::run(after.module, {pass});
      AssertionResult result =
          test::agree(before, results_of(reference::compile_precise(after.module), graph),
                      results_of(reference::compile_precise(before.module), graph));
      if (!result) return result << ", after " << pass.name;
    }
    return testing::AssertionSuccess();
  });
}

TEST(RandomGraphs, ExportThenImportChangesNothing) {
  for_each_graph([](const RandomGraph& graph, uint64_t) {
    const Module read = onnx_io::parse(onnx_io::serialize(graph.module));
    if (results_of(reference::compile_strict(read), graph) !=
        results_of(reference::compile_strict(graph.module), graph)) {
      return testing::AssertionFailure() << "the results changed";
    }
    return test::same_graph(onnx_io::parse(onnx_io::serialize(read)), read);
  });
}

TEST(RandomGraphs, HoldManyOperatorsAndReachEveryFusion) {
  std::set<Op> written;
  std::set<Op> lowered;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Module module = test::random_graph(seed).module;
    ir::for_each_node(module.graph, [&](const Node& node) { written.insert(node.op); });
    cpu::lower(module);
    ir::for_each_node(module.graph, [&](const Node& node) { lowered.insert(node.op); });
  }
  EXPECT_GE(written.size(), 80);
  EXPECT_THAT(written, testing::IsSupersetOf({Op::If, Op::Loop, Op::QuantizeLinear}));
  EXPECT_THAT(lowered, testing::IsSupersetOf(
                           {Op::FusedAttention, Op::FusedChain, Op::FusedNorm, Op::FusedProduct}));
}

TEST(RandomGraphs, AnErrorOfAThousandthIsNoticed) {
  RandomGraph graph{test::parse("(float[9] x) => (y) {e = Exp(x) y = Softmax(e)}"),
                    {test::random(DType::kF32, {9})}};
  const auto expected = results_of(reference::compile_strict(graph.module), graph);
  const Tensor wrong = expected[0].clone();
  wrong.mutable_data<float>()[4] *= 1.001F;
  EXPECT_FALSE(test::agree(graph, {wrong}, expected));
}

}  // namespace
}  // namespace narrowcast
