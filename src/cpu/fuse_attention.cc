#include "cpu/fusions.h"
#include "cpu/matching.h"

namespace narrowcast::cpu {
namespace {

// A value with the scalars that multiply it taken off, into `scale`.
ValueId unscaled(const Rewriter& rw, ValueId value, double& scale) {
  const Monomial monomial = monomial_of(rw, value);
  if (monomial.factors.size() != 1) return value;
  scale *= monomial.coefficient;
  return monomial.factors[0];
}

bool is_matrices(const Module& module, ValueId value) {
  return module.dtype(value) == DType::kF32 && module.rank(value).value_or(0) >= 2;
}

bool fuse_scores(Rewriter& rw, const Node& node, ValueId scores, ValueId mask) {
  double scale = 1;
  const Node* product = rw.sole_producer(unscaled(rw, scores, scale), Op::MatMul);
  // A product with weights is better off packed once.
  if (!product || rw.module().rank(product->inputs[1]) == 2) return false;
  const ValueId queries = unscaled(rw, product->inputs[0], scale);
  const ValueId keys = unscaled(rw, product->inputs[1], scale);
  if (!is_matrices(rw.module(), queries) || !is_matrices(rw.module(), keys)) return false;
  rw.emit({.op = Op::FusedAttention,
           .inputs = {queries, keys, node.inputs[1], mask},
           .outputs = node.outputs,
           .origin = product->origin,
           .plan = static_cast<float>(scale)});
  return true;
}

bool fuse(Rewriter& rw, Node& node) {
  if (node.op != Op::MatMul || !is_matrices(rw.module(), node.inputs[1])) return false;
  const Node* softmax = rw.sole_producer(node.inputs[0], Op::Softmax);
  if (!softmax) return false;
  const ValueId logits = softmax->inputs[0];
  if (!is_last_axis(rw.module(), logits, softmax->attributes.integer("axis", -1))) return false;
  const Node* sum = rw.sole_producer(logits, Op::Add);
  if (!sum) return fuse_scores(rw, node, logits, kAbsent);
  return fuse_scores(rw, node, sum->inputs[0], sum->inputs[1]) ||
         fuse_scores(rw, node, sum->inputs[1], sum->inputs[0]);
}

}  // namespace

void fuse_attention(Module& module) { Rewriter::apply(module, &fuse); }

}  // namespace narrowcast::cpu
