#include "language/convert/matrices.h"

#include "base/errors.h"
#include "language/ports.h"
#include "passes/equal_constants.h"
#include "passes/passes.h"
#include "rewrite/expand.h"
#include "rewrite/widen.h"
#include "search/pins.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

bool is_float_matrix(const Tensor& x) {
  return x.rank() == 2 && is_float(x.dtype()) && x.size() > 0;
}

// The float matrix that `value` is, or is widened from.
Tensor stored_matrix(const Module& module, std::span<const Node* const> producers, ValueId value) {
  while (producers[value] && producers[value]->op == Op::Cast) value = producers[value]->inputs[0];
  const Tensor* constant = module.constant(value);
  return constant && is_float_matrix(*constant) ? *constant : Tensor{};
}

}  // namespace

Matrices::Matrices(ir::Module original, const Request& request) : module(std::move(original)) {
  search::check_patterns(module, request.keep);
  expand_into_onnx(module);
  expand(module, [](const Node& node) { return node.op != Op::Gemm; });
  passes::fold_constants(module);
  passes::share_equal_constants(module, &is_float_matrix);
  if (std::ranges::any_of(module.outputs, is_half, &Port::dtype))
    widen(module, DType::kF32, Rounding::kAtCasts);
  eliminate_dead_code(module);

  const ValueId embedding = DecoderPorts(module).embedding;
  const std::vector<const Node*> producers = ir::find_producers(module);
  const Node& lookup = *producers[embedding];
  Tensor table = stored_matrix(module, producers, lookup.inputs[0]);
  const int64_t table_size = table.size();
  if (search::is_pinned(module, lookup, request)) table = {};
  bool is_tied = false;
  std::map<ValueId, size_t> groups_by_input;
  for (const Node& node : module.graph.nodes) {
    const Tensor stored =
        node.op == Op::MatMul ? stored_matrix(module, producers, node.inputs[1]) : Tensor{};
    if (!stored) continue;
    weights += stored.size();
    head.reset();
    if (search::is_pinned(module, node, request)) {
      kept.push_back({.tensor = module.values[node.output()].name,
                      .name = node.name.empty() ? module.values[node.output()].name : node.name,
                      .op = "MatMul",
                      .reason = "it was to be kept",
                      .share = static_cast<double>(stored.size())});
      continue;
    }
    head = all.size();
    Matrix& matrix = all.emplace_back(Matrix{permuted(stored, {1, 0}), node.output()});
    matrix.group = groups_by_input.emplace(node.inputs[0], groups_by_input.size()).first->second;
    if (table && !is_tied && matrix.weights.data() == table.data() && matrix.weights == table) {
      matrix.lookup = embedding;
      is_tied = true;
    }
  }
  if (all.empty())
    fail("it has no float weights to narrow; they are quantised already, or all to be kept");
  for (WideNode& node : kept) node.share /= static_cast<double>(weights);
  groups = groups_by_input.size();
  if (!is_tied) weights += table_size;
  if (table && !is_tied) all.push_back({table, kAbsent, embedding, groups++});
}

}  // namespace narrowcast::language
