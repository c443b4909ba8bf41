#include "targets/onnx/dialect.h"

#include "backends/cpu/compile.h"
#include "targets/onnx/engine_costs.h"

namespace narrowcast::targets {

const Dialect& dialect_of(TargetId target) {
  using enum Requantizing;
  // In the order of TargetId's enumerators. docs/targets.md gives the source of each rule.
  static const Dialect kDialects[] = {
      {.cost_model = cpu::backend().cost_model()},
      {.requantizing = kConvolutions,
       .packs_blocks = true,
       .arranges_biases = true,
       .cost_model = cost_in_onnxruntime},
      {.packs_blocks = true, .arranges_biases = true, .cost_model = cost_in_openvino},
      {.requantizing = kResiduals, .packs_blocks = true, .only_qdq = true, .has_float_bias = true},
      {.requantizing = kProducts,
       .only_qdq = true,
       .computes_in_fp16 = true,
       .needs_fixed_shapes = true,
       .mistakes_activations = true},
  };
  static_assert(std::ssize(kDialects) ==
                std::ranges::count(kTargets, false, &TargetInfo::is_integer));
  return kDialects[static_cast<size_t>(target)];
}

}  // namespace narrowcast::targets
