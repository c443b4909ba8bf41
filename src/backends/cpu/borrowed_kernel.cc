#include "backends/cpu/borrowed_kernel.h"

#include "ops/registry.h"
#include "reference/reference.h"

namespace narrowcast::cpu {

runtime::Kernel borrowed_from_reference(ir::Op op) {
  runtime::Kernel kernel = reference::kernel_for(op);
  const ops::Role role = ops::definition(op).role;
  if (role == ops::Role::kShape || role == ops::Role::kControl) return kernel;
  return [kernel = std::move(kernel)](const runtime::Call& call) {
    kernel(call);
    call.on_reference_kernel = true;
  };
}

}  // namespace narrowcast::cpu
