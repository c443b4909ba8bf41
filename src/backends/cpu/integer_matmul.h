#pragma once

#include "runtime/kernel.h"

// MatMulInteger on the int8 kernels, where no FusedProduct can take it: its matrix or the matrix's
// zero point changes from run to run, or their difference does not fit int8.
namespace narrowcast::cpu {

/// A matrix of uint8 codes whose rows the kernels can read in whole steps of four bytes.
Tensor in_whole_steps(const Tensor& rows);

bool suits_integer_matmul(const ir::Module& module, const ir::Node& node);
runtime::Kernel integer_matmul(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
