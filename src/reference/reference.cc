#include "reference/reference.h"

#include "base/errors.h"
#include "reference/families.h"
#include "rewrite/expand.h"

namespace narrowcast::reference {
namespace {

std::unique_ptr<runtime::Program> compile(ir::Module& module, Rounding rounding) {
  widen(module, DType::kF64, rounding);
  expand(module);
  return std::make_unique<runtime::Program>(
      module, [](const ir::Module&, const ir::Node& node) { return kernel_for(node.op); });
}

}  // namespace

runtime::Kernel kernel_for(ir::Op op) {
  for (const auto family :
       {container_kernels(), elementwise_kernels(), quantization_kernels(), movement_kernels(),
        indexing_kernels(), reduction_kernels(), product_kernels(), resize_kernels()}) {
    const auto found = std::ranges::find(family, op, &Entry::op);
    if (found != family.end()) return found->kernel;
  }
  throw std::logic_error("internal error: no reference kernel for " + std::string(name_of(op)));
}

std::unique_ptr<runtime::Program> compile_precise(ir::Module module) {
  return compile(module, Rounding::kNone);
}

std::unique_ptr<runtime::Program> compile_strict(ir::Module module, Rounding rounding) {
  return compile(module, rounding);
}

}  // namespace narrowcast::reference
