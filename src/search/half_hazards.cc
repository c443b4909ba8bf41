#include "search/half_hazards.h"

#include <fmt/format.h>

#include "analysis/diagnosis.h"
#include "formats/encoding.h"
#include "ops/registry.h"
#include "tensor/reader.h"

namespace narrowcast::search {

using ir::Op;
using ir::ValueId;

HalfHazards::HalfHazards(DType dtype, const ir::Module& module,
                         const analysis::Calibration& calibration)
    : dtype_(dtype),
      module_(module),
      ranges_(dtype, module, calibration),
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
    return constant && constant->size() == 1 && ranges_.loses(scalar_of<double>(*constant));
  });
}

bool HalfHazards::holds(ValueId value) const {
  if (module_.constant(value)) return ranges_.peak(value) <= ranges_.highest();
  return exponential_[value] ? ranges_.fits_exponential(value) : ranges_.fits(value);
}

std::string HalfHazards::obstacle(const ir::Node& node) const {
  ir::ValueIds touched = node.inputs;
  touched.insert(touched.end(), node.outputs.begin(), node.outputs.end());
  for (const ValueId value : touched) {
    if (value == ir::kAbsent) continue;
    if (guarded_[value])
      return fmt::format("it needs an epsilon that is 0 in {}", format_name(dtype_));
    if (!holds(value)) {
      return fmt::format("values reach {}, and {} ends at {}",
                         analysis::readable(ranges_.peak(value)), format_name(dtype_),
                         analysis::readable(ranges_.highest()));
    }
  }
  return {};
}

}  // namespace narrowcast::search
