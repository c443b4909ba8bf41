#include "reference/reference.h"

#include "base/errors.h"
#include "reference/families.h"
#include "rewrite/dead_code.h"
#include "rewrite/expand.h"
#include "rewrite/noise.h"
#include "tensor/paging.h"

namespace narrowcast::reference {
namespace {

// A run then holds one node's weights in memory at a time.
runtime::Kernel releasing_operands(runtime::Kernel kernel) {
  return [kernel = std::move(kernel)](const runtime::Call& call) {
    kernel(call);
    for (const Tensor* operand : call.inputs) {
      if (operand) release_pages(*operand);
    }
  };
}

std::vector<const Entry*> entries_by_operator() {
  std::vector<const Entry*> entries(ir::op_count());
  for (const auto family : {
           col2im_kernels(),
           container_kernels(),
           determinant_kernels(),
           elementwise_kernels(),
           grid_sample_kernels(),
           indexing_kernels(),
           movement_kernels(),
           product_kernels(),
           quantization_kernels(),
           random_kernels(),
           reduction_kernels(),
           region_kernels(),
           require_kernels(),
           resize_kernels(),
           scatter_kernels(),
           selection_kernels(),
           signal_kernels(),
           suppression_kernels(),
       }) {
    for (const Entry& entry : family) entries[static_cast<size_t>(entry.op)] = &entry;
  }
  return entries;
}

void allow_single_sums(ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    if (node.op == Op::MatMul || node.op == Op::Conv || node.op == Op::ConvTranspose)
      node.attributes.set(kSingleSums, int64_t{1});
    std::ranges::for_each(node.bodies, allow_single_sums);
  }
}

class StrictBackend final : public runtime::Backend {
 public:
  std::unique_ptr<runtime::Program> compile(ir::Module module) const override {
    return compile_strict(std::move(module));
  }
  std::unique_ptr<runtime::Program> simulate_strict(ir::Module module) const override {
    return compile(std::move(module));
  }
};

}  // namespace

const Entry& entry_for(Op op) {
  static const std::vector<const Entry*> kByOperator = entries_by_operator();
  if (const Entry* entry = kByOperator[static_cast<size_t>(op)]) return *entry;
  throw std::logic_error("internal error: no reference kernel for " + std::string(name_of(op)));
}

runtime::Kernel kernel_for(ir::Op op) { return entry_for(op).kernel; }

Tensor evaluate(ir::Op op, std::vector<const Tensor*> operands, ir::Attributes attributes,
                ThreadPool& pool) {
  const ir::Node node{op, ir::ValueIds(operands.size()), {0}, std::move(attributes)};
  Tensor result;
  kernel_for(op)({node, operands, {&result, 1}, pool});
  return result;
}

std::vector<const Tensor*> pointers_to(const ir::Node& node, std::span<const Tensor> operands) {
  std::vector<const Tensor*> pointers(operands.size());
  for (size_t i = 0; i < operands.size(); ++i)
    pointers[i] = node.inputs[i] == ir::kAbsent ? nullptr : &operands[i];
  return pointers;
}

std::unique_ptr<runtime::InterpretedProgram> compile(ir::Module module, Rounding rounding,
                                                     Sums sums) {
  eliminate_dead_code(module);
  // Analyses watch each result of the user's nodes, also one that nothing reads.
  ir::ValueIds watched;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    std::ranges::remove_copy(node.outputs, std::back_inserter(watched), ir::kAbsent);
  });
  widen(module, DType::kF64, rounding);
  expand(module);
  vary_noise_in_loops(module);
  eliminate_dead_code_around(module, watched);
  if (sums == Sums::kSingle) allow_single_sums(module.graph);
  return std::make_unique<runtime::InterpretedProgram>(
      module, [](const ir::Module&, const ir::Node& node) {
        return releasing_operands(kernel_for(node.op));
      });
}

std::unique_ptr<runtime::Program> compile_precise(ir::Module module, Sums sums) {
  return compile(std::move(module), Rounding::kNone, sums);
}

std::unique_ptr<runtime::Program> compile_strict(ir::Module module, Rounding rounding) {
  return compile(std::move(module), rounding);
}

const runtime::Backend& backend() {
  static const StrictBackend kBackend;
  return kBackend;
}

}  // namespace narrowcast::reference
