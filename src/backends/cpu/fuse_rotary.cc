#include "backends/cpu/fusions.h"
#include "kernels/rotary.h"
#include "passes/matching.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {
namespace {

void run_rotary(const runtime::Call& call) {
  call.outputs[0] = kernels::rotate_halves(
      {call.input(0), call.input(1), call.input(2), call.input(3), call.input(4)}, call.pool);
}

// b and a, if `value` is concat(-b, a) along the last axis, and is read once.
ValueIds swapped_halves(const Rewriter& rw, ValueId value) {
  const Node* concat = rw.sole_producer(value, Op::Concat);
  if (!concat || concat->inputs.size() != 2 || rw.module().rank(value).value_or(0) == 0 ||
      !passes::is_last_axis(rw.module(), value, concat->attributes.integer("axis", 0))) {
    return {};
  }
  const Node* negation = rw.sole_producer(concat->inputs[0], Op::Neg);
  return negation ? ValueIds{negation->inputs[0], concat->inputs[1]} : ValueIds{};
}

bool fuse_rotary_sum(Rewriter& rw, Node& node) {
  if (node.op != Op::Add || rw.module().dtype(node.output()) != DType::kF32) return false;
  for (size_t side = 0; side < 2; ++side) {
    const Node* straight = rw.sole_producer(node.inputs[side], Op::Mul);
    const Node* crossed = rw.sole_producer(node.inputs[1 - side], Op::Mul);
    for (size_t factor = 0; straight && crossed && factor < 2; ++factor) {
      const ValueIds halves = swapped_halves(rw, crossed->inputs[factor]);
      if (halves.empty()) continue;
      rw.emit({.op = Op::FusedChain,
               .inputs = {straight->inputs[factor], straight->inputs[1 - factor], halves[0],
                          halves[1], crossed->inputs[1 - factor]},
               .outputs = node.outputs,
               .plan = runtime::Kernel(run_rotary)});
      return true;
    }
  }
  return false;
}

}  // namespace

void fuse_rotary(Module& module) { Rewriter::apply(module, &fuse_rotary_sum); }

}  // namespace narrowcast::cpu
