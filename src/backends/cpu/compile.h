#pragma once

#include <memory>

#include "rewrite/widen.h"
#include "runtime/backend.h"

// Fast mode: the CPU back end.
namespace narrowcast::cpu {

/// Rewrites `module` into the fused nodes that the fast kernels run. 16-bit activations are held in
/// fp32; with Rounding::kEveryNode they are also rounded as in strict mode, which simulates
/// it quickly.
void lower(ir::Module& module, Rounding rounding = Rounding::kAtCasts);

/// Lowers, packs the weights and schedules. Nothing in the result depends on the inputs' sizes.
std::unique_ptr<runtime::Program> compile(ir::Module module);

/// Precise or strict mode for a TOSA graph: the reference's FP64 kernels for floats, and the fast
/// ones for integers, which give the same bits.
std::unique_ptr<runtime::Program> compile_integers_only(ir::Module module, Rounding rounding);

const runtime::Backend& backend();

}  // namespace narrowcast::cpu
