#pragma once

#include <memory>

#include "rewrite/widen.h"
#include "runtime/backend.h"
#include "runtime/interpreted_program.h"

// The oracle: plain kernels that compute floats in FP64 and integers in 64 bits. They share no
// approximation with the fast ones.
namespace narrowcast::reference {

/// The kernel of a core operator, for operands of any type. It rounds once, to the result's type.
runtime::Kernel kernel_for(ir::Op op);

/// The first result of that kernel.
Tensor evaluate(ir::Op op, std::vector<const Tensor*> operands, ir::Attributes attributes,
                ThreadPool& pool);

/// A Call's inputs, given a tensor for each of the node's operands.
std::vector<const Tensor*> pointers_to(const ir::Node& node, std::span<const Tensor> operands);

/// How products are summed. fp32 takes half the time, and serves for statistics and estimates, but
/// never for what an error is measured against.
enum class Sums : uint8_t { kDouble, kSingle };

/// Computes in FP64, with the given rounding between nodes.
std::unique_ptr<runtime::InterpretedProgram> compile(ir::Module module, Rounding rounding,
                                                     Sums sums = Sums::kDouble);

/// Every float tensor in FP64, the outputs too. An observer sees the module's values by their ids.
std::unique_ptr<runtime::Program> compile_precise(ir::Module module, Sums sums = Sums::kDouble);

/// Each node's results rounded once to their declared types.
std::unique_ptr<runtime::Program> compile_strict(ir::Module module,
                                                 Rounding rounding = Rounding::kEveryNode);

/// Strict mode as a back end. It is its own simulation, and times no nodes.
const runtime::Backend& backend();

}  // namespace narrowcast::reference
