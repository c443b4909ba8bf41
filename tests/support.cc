#include "support.h"

#include <cmath>
#include <random>

#include "ir/equality.h"
#include "kernels/isa.h"
#include "narrowcast/error.h"
#include "onnx_io/onnx_io.h"

namespace narrowcast::test {

ir::Module parse(const std::string& graph, int opset) {
  return onnx_io::parse_text("<ir_version: 10, opset_import: [\"\": " + std::to_string(opset) +
                             "]> g " + graph);
}

testing::AssertionResult same_graph(const ir::Module& got, const ir::Module& expected) {
  if (ir::equivalent(got, expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got\n"
                                     << onnx_io::to_text(got) << "\nexpected\n"
                                     << onnx_io::to_text(expected);
}

std::string operators_of(const ir::Module& module) {
  std::string names;
  for (const ir::Node& node : module.graph.nodes) {
    names.append(names.empty() ? "" : " ").append(name_of(node.op));
  }
  return names;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

Tensor random(DType dtype, const Shape& shape, double low, double high) {
  static std::mt19937 generator;  // NOLINT(*-random-generator-seed)
  std::vector<double> values(shape.elements());
  for (double& value : values) {
    value = std::uniform_real_distribution(low, high)(generator);
    if (!is_float(dtype)) value = std::round(value);
  }
  return Tensor::of(shape, values).contiguous(dtype);
}

double distance(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return INFINITY;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = expected.to_vector<double>();
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isnan(a[i]) != std::isnan(b[i])) return INFINITY;
    if (a[i] != b[i] && !std::isnan(a[i])) largest = std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

void EachInstructionSet::SetUp() { kernels::use_instruction_set(GetParam()); }

void EachInstructionSet::TearDown() { kernels::use_instruction_set(instruction_sets().front()); }

std::vector<std::string> instruction_sets() { return kernels::instruction_sets(); }

}  // namespace narrowcast::test
