#include "repairs/checks.h"

#include "formats/elements.h"
#include "ir/verifier.h"
#include "onnx_io/onnx_io.h"
#include "reference/reference.h"
#include "repairs/range_safe.h"
#include "rewrite/rewriter.h"

namespace narrowcast::repairs {
namespace {

Tensor precise_result(const Module& module, const Inputs& inputs,
                      runtime::Observer* observer = nullptr) {
  ThreadPool pool(1);
  return reference::compile_precise(module)->run(inputs, pool, observer)[0];
}

// With every node in fp16, whatever its range.
Tensor strict_half_result(Module module, const Inputs& inputs) {
  Rewriter::apply(
      module,
      [](Rewriter& rw, Node& node) {
        for (ValueId& input : node.inputs) {
          if (is_float(rw.module().dtype(input))) input = rw.as(input, DType::kF16);
        }
        return false;
      },
      [](Rewriter& rw, ValueId value, ValueId, bool) { return rw.as(value, DType::kF32); });
  ThreadPool pool(1);
  return reference::compile_strict(module)->run(inputs, pool)[0];
}

bool overflows(const Module& module, const Inputs& inputs) {
  analysis::Calibration calibration(module);
  precise_result(module, inputs, &calibration);
  bool found = false;
  ir::for_each_node(module.graph, [&](const Node& node) {
    found |= calibration[node.output()].peak() > limits_of(DType::kF16).highest;
  });
  return found;
}

std::vector<Repair> repair(Module& module, DType narrow, const Inputs& inputs) {
  const Module original = module;
  analysis::Calibration calibration(original);
  precise_result(original, inputs, &calibration);
  std::vector<Repair> repairs = make_range_safe(module, narrow, calibration);
  ir::verify(module);
  return repairs;
}

}  // namespace

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::of(shape, values);
}

testing::AssertionResult cures(const std::string& before, const std::string& after,
                               const Inputs& inputs, Harm harm) {
  const Module original = test::parse(before);
  Module module = original;
  if (repair(module, DType::kF16, inputs).empty()) {
    return testing::AssertionFailure() << "no repair is reported";
  }
  if (auto same = test::same_graph(module, test::parse(after)); !same) return same;
  if (module.graph.outputs != original.graph.outputs) {
    return testing::AssertionFailure() << "the result lost its id";
  }

  if (overflows(module, inputs)) return testing::AssertionFailure() << "a value still overflows";

  const Tensor expected = precise_result(original, inputs);
  const auto error = [&](const Tensor& got) {
    return test::distance(got, expected) / analysis::statistics_of(expected).peak();
  };
  const double precise = error(precise_result(onnx_io::parse(onnx_io::serialize(module)), inputs));
  const double naive = error(strict_half_result(original, inputs));
  const double repaired = error(strict_half_result(module, inputs));
  const bool harmed = harm == Harm::kShows ? naive > 0.05 : overflows(original, inputs);
  if (precise <= 1e-6 && harmed && repaired <= 0.01) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the error is " << precise << " in precise mode; in fp16, "
                                     << naive << " before and " << repaired << " after";
}

testing::AssertionResult leaves(const std::string& graph, const Inputs& inputs, DType narrow) {
  Module module = test::parse(graph);
  const std::vector<Repair> repairs = repair(module, narrow, inputs);
  if (!repairs.empty()) return testing::AssertionFailure() << repairs[0].description;
  return test::same_graph(module, test::parse(graph));
}

}  // namespace narrowcast::repairs
