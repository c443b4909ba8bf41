#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The vector kernel for a node of a lowered module. Nodes that only move data, and arithmetic on
/// integers, booleans and FP64, get the reference's kernel.
runtime::Kernel kernel_for(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
