#include "integer/simplify.h"

#include "ops/expansion.h"
#include "passes/passes.h"
#include "rewrite/expand.h"

namespace narrowcast::integer {
namespace {

// Its own expansion takes care over roundings that are far below a code's step.
bool spell_out_log_softmax(Rewriter& rw, Node& node) {
  if (node.op != Op::LogSoftmax) return false;
  const ops::Term x{&rw, node.inputs[0]};
  const ops::Term axes = x.ints({node.attributes.integer("axis", -1)});
  const ops::Term shifted = x - x.apply(Op::ReduceMax, {axes});
  const ops::Term total = shifted.apply(Op::Exp).apply(Op::ReduceSum, {axes});
  rw.define(node.output(), (shifted - total.apply(Op::Log)).id);
  return true;
}

// A reciprocal is a table.
bool multiply_by_reciprocal(Rewriter& rw, Node& node) {
  if (node.op != Op::Div || !is_float(rw.module().dtype(node.output()))) return false;
  const ops::Term divisor{&rw, node.inputs[1]};
  rw.define(node.output(), (ops::Term{&rw, node.inputs[0]} * divisor.apply(Op::Reciprocal)).id);
  return true;
}

// Arithmetic broadcasts by itself, where its other operand has the whole shape.
bool skip_expand(Rewriter& rw, Node& node) {
  if (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Mul && node.op != Op::Div)
    return false;
  for (const size_t side : {0, 1}) {
    const Node* expand = rw.producer(node.inputs[side], Op::Expand);
    const std::optional<Shape>& whole = rw.module().shape(node.inputs[1 - side]);
    if (expand && whole && !whole->contains(kDynamic) &&
        whole == rw.module().shape(node.inputs[side]))
      node.inputs[side] = expand->inputs[0];
  }
  return false;
}

}  // namespace

Module simplified(Module module) {
  Rewriter::apply(module, &spell_out_log_softmax);
  expand(module, [](const Node& node) { return node.op == Op::Softmax; });
  Rewriter::apply(module, &skip_expand);
  Rewriter::apply(module, &multiply_by_reciprocal);
  // The first round finds the shapes that enter a loop, and the second folds what follows from
  // them.
  passes::run(module, {{"fold constants", passes::fold_constants_eagerly},
                       {"fold constants", passes::fold_constants_eagerly}});
  return module;
}

}  // namespace narrowcast::integer
