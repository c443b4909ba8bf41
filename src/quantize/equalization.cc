#include "quantize/equalization.h"

#include <array>
#include <cmath>
#include <map>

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

bool has_constant_weights(const Module& module, const Node* conv) {
  return conv && module.constant(conv->inputs[1]) &&
         (conv->input(2) == kAbsent || module.constant(conv->inputs[2]));
}

// The weights and the bias of one convolution, and the weights of the next.
using Operands = std::array<ValueId, 3>;

// A convolution's weights or bias, with each output channel's part divided by its factor.
Tensor divide_outputs(const Tensor& operand, std::span<const float> factors) {
  std::vector<double> values = operand.to_vector<double>();
  const size_t length = values.size() / factors.size();
  for (size_t i = 0; i < values.size(); ++i) values[i] /= factors[i / length];
  return Tensor::of(operand.shape(), values);
}

// Nothing if their type cannot hold them.
std::optional<Operands> evened_out(Rewriter& rw, Operands operands, const Node& second,
                                   const analysis::ChannelRanges& channels) {
  const Module& module = rw.module();
  const DType dtype = module.dtype(operands[2]);
  const Tensor filters = as_filters(module, second);
  std::vector<float> factors = smoothing_factors(channels, {&filters, 1});
  // Any other factor would round 16-bit weights once more.
  for (float& factor : factors)
    factor = is_half(dtype) ? std::exp2(std::round(std::log2(factor))) : factor;
  std::array<Tensor, 3> scaled;
  for (size_t i = 0; i < scaled.size(); ++i) {
    if (operands[i] == kAbsent) continue;
    const Tensor& old = *module.constant(operands[i]);
    scaled[i] = (i < 2 ? divide_outputs(old, factors)
                       : reshaped(scale_inputs(filters, factors), old.shape()))
                    .contiguous(dtype);
    if (!analysis::statistics_of(scaled[i]).all_finite) return std::nullopt;
  }
  for (size_t i = 0; i < scaled.size(); ++i) {
    if (scaled[i]) operands[i] = rw.constant(scaled[i], module.values[operands[i]].name);
  }
  return operands;
}

}  // namespace

std::vector<Repair> equalize_layers(Module& module, const analysis::ProductInputs& inputs) {
  std::vector<Repair> repairs;
  // Pairs that share their weights, as twin towers do, share the new ones too.
  std::map<Operands, std::optional<Operands>> replaced;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op != Op::Conv || !has_constant_weights(module, &node)) return false;
    const Node* relu = rw.sole_producer(node.inputs[0], Op::Relu);
    const Node* before = rw.sole_producer(relu ? relu->inputs[0] : node.inputs[0], Op::Conv);
    const analysis::ProductInput* input = inputs.of(node);
    if (!has_constant_weights(module, before) || !input) return false;
    const Operands old{before->inputs[1], before->input(2), node.inputs[1]};
    const auto [entry, is_new] = replaced.try_emplace(old);
    if (is_new && is_uneven(input->channels.peaks))
      entry->second = evened_out(rw, old, node, input->channels);
    const std::optional<Operands> operands = entry->second;
    if (!operands) return false;
    // The values in between are no longer the user's, so they are new ones with no name.
    Node first = *before;
    std::copy_n(operands->begin(), first.inputs.size() - 1, first.inputs.begin() + 1);
    ValueId between = rw.add(std::move(first), 1)[0];
    if (relu)
      between = rw.add(
          {.op = Op::Relu, .inputs = {between}, .name = relu->name, .origin = relu->origin}, 1)[0];
    node.inputs[0] = between;
    node.inputs[1] = operands->back();
    repairs.push_back(
        {module.values[node.output()].name, "evens out its input channels in the layer before"});
    return false;
  });
  eliminate_dead_code(module);
  return repairs;
}

}  // namespace narrowcast::quantize
