#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The reference's kernel. A profile marks the nodes that run on it, unless they cost nothing.
runtime::Kernel borrowed_from_reference(ir::Op op);

/// For operands that a faster kernel does not take.
inline void run_on_reference(const runtime::Call& call) {
  borrowed_from_reference(call.node.op)(call);
}

}  // namespace narrowcast::cpu
