#include "quantize/equalization.h"

#include "quantize/smoothing.h"
#include "rewrite/dead_code.h"
#include "rewrite/rewriter.h"

namespace narrowcast::quantize {
namespace {

bool is_uneven(std::vector<double> peaks) {
  constexpr double kSpread = 8;
  std::erase(peaks, 0);
  std::ranges::sort(peaks);
  return peaks.size() > 1 && peaks.back() > kSpread * peaks[peaks.size() / 4];
}

// Weights that another node reads too would have to be copied.
bool has_own_weights(const Rewriter& rw, const Node* conv) {
  const Module& module = rw.module();
  return conv && module.dtype(conv->inputs[1]) == DType::kF32 && module.constant(conv->inputs[1]) &&
         rw.uses(conv->inputs[1]) <= 1 &&
         (conv->input(2) == kAbsent || module.constant(conv->inputs[2]));
}

// Operand `index` of a convolution, with each output channel's part divided by its factor.
void divide_outputs(Rewriter& rw, Node& conv, size_t index, std::span<const float> factors) {
  if (conv.input(index) == kAbsent) return;
  const ir::Value& old = rw.module().values[conv.inputs[index]];
  const Tensor divided = old.constant.clone();
  const int64_t length = divided.size() / std::ssize(factors);
  for (int64_t i = 0; i < divided.size(); ++i)
    divided.mutable_data<float>()[i] /= factors[i / length];
  conv.inputs[index] = rw.constant(divided, old.name);
}

}  // namespace

std::vector<Repair> equalize_layers(Module& module, const analysis::ProductInputs& inputs) {
  std::vector<Repair> repairs;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op != Op::Conv || !has_own_weights(rw, &node)) return false;
    const Node* relu = rw.sole_producer(node.inputs[0], Op::Relu);
    const Node* before = rw.sole_producer(relu ? relu->inputs[0] : node.inputs[0], Op::Conv);
    const analysis::ProductInput* input = inputs.of(node);
    if (!has_own_weights(rw, before) || !input || !is_uneven(input->channels.peaks)) return false;
    const Tensor filters = as_filters(module, node);
    const std::vector<float> factors = smoothing_factors(input->channels, {&filters, 1});
    // The values in between are no longer the user's, so they are new ones with no name.
    Node first = *before;
    divide_outputs(rw, first, 1, factors);
    divide_outputs(rw, first, 2, factors);
    ValueId between = rw.add(std::move(first), 1)[0];
    if (relu)
      between = rw.add(
          {.op = Op::Relu, .inputs = {between}, .name = relu->name, .origin = relu->origin}, 1)[0];
    const ir::Value& weights = module.values[node.inputs[1]];
    node.inputs[0] = between;
    node.inputs[1] = rw.constant(reshaped(scale_inputs(filters, factors), weights.constant.shape()),
                                 weights.name);
    repairs.push_back(
        {module.values[node.output()].name, "evens out its input channels in the layer before"});
    return false;
  });
  eliminate_dead_code(module);
  return repairs;
}

}  // namespace narrowcast::quantize
