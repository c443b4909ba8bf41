#include "quantize/equalization.h"

#include <cmath>
#include <map>

#include "base/disjoint_sets.h"
#include "quantize/smoothing.h"
#include "rewrite/dead_code.h"
#include "rewrite/rewriter.h"

namespace narrowcast::quantize {
namespace {

bool is_uneven(std::vector<double> peaks, double spread) {
  std::erase(peaks, 0);
  std::ranges::sort(peaks);
  return peaks.size() > 1 && peaks.back() > spread * peaks[peaks.size() / 4];
}

bool has_constant_weights(const Module& module, const Node& node) {
  return node.op == Op::Conv && module.constant(node.inputs[1]) &&
         (node.input(2) == kAbsent || module.constant(node.inputs[2]));
}

// A convolution's weights or bias, with each output channel's part divided by its factor.
Tensor divide_outputs(const Tensor& operand, std::span<const float> factors) {
  std::vector<double> values = operand.to_vector<double>();
  const size_t length = values.size() / factors.size();
  for (size_t i = 0; i < values.size(); ++i) values[i] /= factors[i / length];
  return Tensor::of(operand.shape(), values);
}

// Values that can only be rescaled together: a channel's factor passes through the nodes between.
struct Stream {
  ValueIds values;
  std::vector<const Node*> writers;
  std::vector<const Node*> readers;
  /// Whether anything else makes or reads one of the values.
  bool is_open = false;
};

std::vector<Stream> find_closed_streams(const Module& module, bool through_sums) {
  const auto passes = [&](const Node& node) {
    return node.op == Op::Relu || (through_sums && (node.op == Op::Add || node.op == Op::MaxPool) &&
                                   node.outputs.size() == 1);
  };
  DisjointSets sets(module.values.size());
  std::vector<int> other_uses = ir::count_uses(module);
  ir::for_each_node(module.graph, [&](const Node& node) {
    if (has_constant_weights(module, node)) --other_uses[node.inputs[0]];
    if (!passes(node)) return;
    for (const ValueId input : node.inputs) {
      --other_uses[input];
      sets.join(input, node.output());
    }
  });
  std::map<size_t, Stream> streams;
  ir::for_each_node(module.graph, [&](const Node& node) {
    if (!has_constant_weights(module, node)) return;
    streams[sets.root(node.inputs[0])].readers.push_back(&node);
    streams[sets.root(node.output())].writers.push_back(&node);
  });
  const std::vector<const Node*> producers = ir::find_producers(module);
  for (ValueId id = 0; id < std::ssize(module.values); ++id) {
    const auto found = streams.find(sets.root(id));
    if (found == streams.end()) continue;
    const Node* maker = producers[id];
    found->second.values.push_back(id);
    found->second.is_open |=
        other_uses[id] > 0 || !maker || !(passes(*maker) || has_constant_weights(module, *maker));
  }
  std::vector<Stream> closed;
  for (auto& [id, stream] : streams) {
    if (!stream.is_open && !stream.readers.empty() && (through_sums || stream.readers.size() == 1))
      closed.push_back(std::move(stream));
  }
  return closed;
}

// Empty if the stream is even enough.
std::vector<float> factors_for(const Module& module, const Stream& stream,
                               const analysis::ProductInputs& inputs, double spread) {
  std::vector<const analysis::ProductInput*> seen;
  std::vector<Tensor> filters;
  for (const Node* reader : stream.readers) {
    seen.push_back(inputs.of(*reader));
    if (!seen.back() || seen.back()->channels.peaks.size() != seen[0]->channels.peaks.size())
      return {};
    filters.push_back(as_filters(module, *reader));
  }
  const analysis::ChannelRanges channels = analysis::merged_channels(seen);
  const auto has_all_channels = [&](const Node* writer) {
    return module.constant(writer->inputs[1])->shape()[0] == std::ssize(channels.peaks);
  };
  if (!std::ranges::all_of(stream.writers, has_all_channels) || !is_uneven(channels.peaks, spread))
    return {};
  std::vector<float> factors = smoothing_factors(channels, filters);
  const DType dtype = module.dtype(stream.values[0]);
  // Any other factor would round 16-bit weights once more.
  for (float& factor : factors)
    factor = is_half(dtype) ? std::exp2(std::round(std::log2(factor))) : factor;
  return factors;
}

class Equalizer {
 public:
  Equalizer(const Module& module, const analysis::ProductInputs& inputs, bool for_fixed_ranges)
      : factors_(module.values.size()) {
    for (const Stream& stream : find_closed_streams(module, for_fixed_ranges)) {
      // Streams that share their weights, as twin towers do, share the new ones too.
      ValueIds weights;
      for (const Node* conv : stream.writers) weights.push_back(conv->inputs[1]);
      for (const Node* conv : stream.readers) weights.push_back(conv->inputs[1]);
      const auto [entry, is_new] = by_weights_.try_emplace(weights);
      if (is_new) entry->second = factors_for(module, stream, inputs, for_fixed_ranges ? 2 : 8);
      if (entry->second.empty()) continue;
      for (const ValueId id : stream.values) factors_[id] = &entry->second;
      for (const Node* conv : stream.readers) {
        input_factors_[conv->output()] = &entry->second;
        repairs.push_back({module.values[conv->output()].name,
                           "evens out its input channels in the layer before"});
      }
    }
  }

  // As a Rewriter's rule.
  bool rewrite(Rewriter& rw, Node& node) {
    const ValueId result = node.output();
    if (result == kAbsent) return false;
    const Factors* outputs = factors_[result];
    if (const Factors* inputs = input_factors_[result];
        node.op == Op::Conv && (inputs || outputs)) {
      node.inputs[1] = rescaled(rw, node, 1, inputs, outputs);
      if (outputs && node.input(2) != kAbsent)
        node.inputs[2] = rescaled(rw, node, 2, nullptr, outputs);
    }
    // The values in between are no longer the user's, so they are new ones with no name.
    if (!outputs) return false;
    const ValueId fresh = rw.add(std::move(node), 1)[0];
    rw.replace(result, fresh);
    rw.module().values[fresh].name.clear();
    return true;
  }

  std::vector<Repair> repairs;
  bool overflows = false;

 private:
  using Factors = std::vector<float>;

  ValueId rescaled(Rewriter& rw, const Node& conv, size_t operand, const Factors* inputs,
                   const Factors* outputs) {
    const ValueId id = conv.inputs[operand];
    const auto [entry, is_new] = made_.try_emplace({id, inputs, outputs});
    if (!is_new) return entry->second;
    const ir::Value old = rw.module().values[id];
    Tensor values = old.constant;
    if (inputs)
      values = reshaped(scale_inputs(as_filters(rw.module(), conv), *inputs), values.shape());
    if (outputs) values = divide_outputs(values, *outputs);
    values = values.contiguous(old.type.dtype);
    overflows |= !analysis::statistics_of(values).all_finite;
    return entry->second = rw.constant(values, old.name);
  }

  std::map<ValueIds, Factors> by_weights_;
  /// By value, and by the result of the convolution that reads it.
  std::vector<const Factors*> factors_;
  std::map<ValueId, const Factors*> input_factors_;
  std::map<std::tuple<ValueId, const Factors*, const Factors*>, ValueId> made_;
};

}  // namespace

std::vector<Repair> equalize_layers(Module& module, const analysis::ProductInputs& inputs,
                                    bool for_fixed_ranges) {
  Equalizer equalizer(module, inputs, for_fixed_ranges);
  Module evened = module;
  Rewriter::apply(evened, [&](Rewriter& rw, Node& node) { return equalizer.rewrite(rw, node); });
  if (equalizer.overflows) return {};
  eliminate_dead_code(evened);
  module = std::move(evened);
  return std::move(equalizer.repairs);
}

}  // namespace narrowcast::quantize
