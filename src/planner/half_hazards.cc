#include "planner/half_hazards.h"

#include <fmt/format.h>

#include "analysis/diagnosis.h"
#include "formats/elements.h"
#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "planner/target.h"
#include "rewrite/index_arithmetic.h"
#include "tensor/reader.h"

namespace narrowcast::planner {
namespace {

using ir::Op;
using ir::ValueId;

// On new samples, peaks have been seen 1.4 times as high as calibration's, and 54 times after Exp.
constexpr double kHeadroom = 2;
constexpr double kExponentialHeadroom = 64;

}  // namespace

HalfHazards::HalfHazards(DType dtype, const ir::Module& module,
                         const analysis::Calibration& calibration)
    : dtype_(dtype),
      module_(module),
      calibration_(calibration),
      index_arithmetic_(find_index_arithmetic(module)),
      exponential_(module.values.size()),
      guarded_(module.values.size()) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ValueId result = analysis::key_of(node);
    const bool keeps_magnitude = node.op == Op::Sqrt || node.op == Op::Reciprocal ||
                                 node.op == Op::Pow ||
                                 ops::definition(node.op).role == ops::Role::kMovement;
    exponential_[result] = node.op == Op::Exp;
    guarded_[result] = loses_epsilon(node) || (keeps_magnitude && guarded_[node.inputs[0]]);
  });
}

bool HalfHazards::loses_epsilon(const ir::Node& node) const {
  if (node.op != Op::Add && node.op != Op::Max && node.op != Op::Clip) return false;
  return std::ranges::any_of(node.inputs, [&](ValueId input) {
    const Tensor* constant = module_.constant(input);
    return constant && constant->size() == 1 && scalar_of<double>(*constant) != 0 &&
           scalar_of<double>(constant->contiguous(dtype_)) == 0;
  });
}

bool HalfHazards::holds(ValueId value) const {
  const double headroom = module_.constant(value) ? 1
                          : exponential_[value]   ? kExponentialHeadroom
                                                  : kHeadroom;
  return calibration_[value].peak() * headroom <= limits_of(dtype_).highest;
}

std::string HalfHazards::obstacle(const ir::Node& node) const {
  const ValueId result = analysis::key_of(node);
  if (!calibration_[result].reached) return kUnreached;
  if (index_arithmetic_[result]) return kComputesIndex;
  if (!onnx_io::admits(node.op, 0, dtype_, module_.opset)) {
    return fmt::format("ONNX has no {} form of it", analysis::format_name(dtype_));
  }
  ir::ValueIds touched = node.inputs;
  touched.insert(touched.end(), node.outputs.begin(), node.outputs.end());
  for (const ValueId value : touched) {
    if (value == ir::kAbsent) continue;
    if (guarded_[value])
      return fmt::format("it needs an epsilon that is 0 in {}", analysis::format_name(dtype_));
    if (!holds(value)) {
      return fmt::format(
          "values reach {}, and {} ends at {}", analysis::readable(calibration_[value].peak()),
          analysis::format_name(dtype_), analysis::readable(limits_of(dtype_).highest));
    }
  }
  return {};
}

}  // namespace narrowcast::planner
