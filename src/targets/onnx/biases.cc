#include "targets/onnx/biases.h"

#include "rewrite/dead_code.h"
#include "rewrite/rewriter.h"

namespace narrowcast::targets {
namespace {

// Each Add takes a pass, so a bias that a recipe adds joins the model's own.
bool merge_biases(Rewriter& rw, Node& node) {
  if (node.op != Op::Add || rw.module().dtype(node.output()) != DType::kF32) return false;
  const size_t own = rw.module().constant(node.inputs[0]) ? 0 : 1;
  const Node* before = rw.sole_producer(node.inputs[1 - own], Op::Add);
  const Tensor* first = before ? rw.module().constant(before->inputs[1]) : nullptr;
  const Tensor* second = rw.module().constant(node.inputs[own]);
  if (!first || !second || second->rank() != 1 || first->shape() != second->shape()) return false;
  std::vector<float> sums = first->to_vector<float>();
  std::ranges::transform(sums, second->to_vector<float>(), sums.begin(), std::plus{});
  node.inputs = {before->inputs[0], rw.constant(Tensor::of(first->shape(), sums))};
  return false;
}

// Of a MatMul and an Add, on a matrix or on known sizes, ONNX Runtime would make a Gemm that it no
// longer runs on codes. So such a product subtracts its negated bias.
bool keep_bias_apart(Rewriter& rw, Node& node) {
  const Module& module = rw.module();
  const auto has_codes = [&](const Node& product) {
    const Node* weights = rw.producer(product.inputs[1], Op::DequantizeLinear);
    const Shape rows = module.shape(product.inputs[0]).value_or(Shape{kDynamic});
    return weights && module.constant(weights->inputs[0]) &&
           (rows.size() == 2 || !rows.contains(kDynamic));
  };
  ValueId product = kAbsent;
  const Tensor* bias = nullptr;
  if (node.op == Op::Add) {
    const size_t own = module.constant(node.inputs[0]) ? 0 : 1;
    const Node* before = rw.producer(product = node.inputs[1 - own], Op::MatMul);
    if (before && has_codes(*before)) bias = module.constant(node.inputs[own]);
  } else if (node.op == Op::Gemm && has_codes(node) && !node.attributes.flag("transB")) {
    bias = module.constant(node.input(2));
    if (bias)
      product = rw.add({.op = Op::MatMul, .inputs = {node.inputs[0], node.inputs[1]}}, 1)[0];
  }
  if (!bias || bias->dtype() != DType::kF32) return false;
  std::vector<float> negated = bias->to_vector<float>();
  std::ranges::transform(negated, negated.begin(), std::negate{});
  node.op = Op::Sub;
  node.attributes = {};
  node.inputs = {product, rw.constant(Tensor::of(bias->shape(), negated))};
  return false;
}

}  // namespace

void arrange_biases(Module& module) {
  Rewriter::apply(module, &merge_biases);
  Rewriter::apply(module, &keep_bias_apart);
  eliminate_dead_code(module);
}

}  // namespace narrowcast::targets
