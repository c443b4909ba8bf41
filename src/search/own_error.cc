#include "search/own_error.h"

#include "reference/reference.h"

namespace narrowcast::search {
namespace {

bool makes_codes(const ir::Module& module, const ir::Node& node) {
  using enum ir::Op;
  const bool rounds = node.op == QuantizeLinear || node.op == DynamicQuantizeLinear ||
                      node.op == QLinearConv || node.op == QLinearMatMul;
  return rounds && !module.constant(node.inputs[0]);
}

}  // namespace

bool quantizes_activations(const ir::Module& module) {
  bool found = false;
  ir::for_each_node(module.graph,
                    [&](const ir::Node& node) { found |= makes_codes(module, node); });
  return found;
}

double bound_own_error(const ir::Module& module, const SampleSplit& split, const Target& target) {
  const ir::Module scored = with_scores(module, split.decisions());
  return std::max(split.bound_on_all(*reference::compile_strict(scored)),
                  split.bound_on_all(*backend_of(target).compile(scored)));
}

bool codes_explain(double error, const ir::Module& module, const SampleSplit& split) {
  ir::Module gives_codes = module;
  ir::Module takes_codes = module;
  std::erase_if(takes_codes.graph.nodes, [&](const ir::Node& node) {
    if (!makes_codes(module, node)) return false;
    for (const ir::ValueId id : node.outputs) {
      if (id == ir::kAbsent) continue;
      const Port port{module.values[id].name, module.dtype(id), module.shape(id)};
      gives_codes.graph.outputs.push_back(id);
      gives_codes.outputs.push_back(port);
      takes_codes.graph.inputs.push_back(id);
      takes_codes.inputs.push_back(port);
    }
    return true;
  });
  // Those inside a branch or a loop cannot be given, and so cannot be ruled out.
  if (quantizes_activations(takes_codes)) return true;
  const auto precise = reference::compile_precise(gives_codes);
  const auto strict = reference::compile_strict(takes_codes);
  analysis::LossSums rest;
  for (const size_t sample : split.held_out()) {
    std::vector<Tensor> inputs = split.inputs(sample);
    const std::vector<Tensor> exact = precise->run(inputs, split.pool());
    for (const Tensor& codes : std::span(exact).subspan(module.outputs.size()))
      inputs.push_back(codes.contiguous(takes_codes.inputs[inputs.size()].dtype));
    rest.merge(split.loss().measure(strict->run(inputs, split.pool()),
                                    std::span(exact).first(module.outputs.size())));
  }
  return rest.error() <= error / 2;
}

std::optional<double> find_absorbing_mask(const ir::Module& module) {
  constexpr double kHighest = -1e6;
  constexpr double kLowest = -1e18;
  bool has_softmax = false;
  std::optional<double> found;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    has_softmax |= node.op == ir::Op::Softmax;
    if (node.op != ir::Op::Mul && node.op != ir::Op::Where) return;
    for (const ir::ValueId input : node.inputs) {
      const Tensor* constant = module.constant(input);
      if (!constant || constant->size() != 1 || constant->dtype() != DType::kF32) continue;
      const double value = constant->to_vector<double>()[0];
      if (value <= kHighest && value >= kLowest) found = value;
    }
  });
  return has_softmax ? found : std::nullopt;
}

}  // namespace narrowcast::search
