#include "repairs/activation_ranges.h"

#include <cmath>

#include "passes/passes.h"
#include "rewrite/rewriter.h"

namespace narrowcast::repairs {
namespace {

// Calls `visit(output channel, input channel, weight)` for each weight of contiguous filters.
template <class Visit>
void for_each_weight(const Tensor& filters, const Visit& visit) {
  const Shape& shape = filters.shape();
  auto* weight = filters.mutable_data<float>();
  for (int64_t output = 0; output < shape[0] * shape[1]; ++output) {
    const int64_t first_input = output / shape[1] * shape[2];
    for (int64_t input = first_input; input < first_input + shape[2]; ++input) {
      for (int64_t tap = 0; tap < shape[3]; ++tap) visit(output, input, *weight++);
    }
  }
}

// In proportion to the squared error that rounding the input and the weights adds to the results.
double expected_error(const analysis::ChannelRanges& channels, std::span<const Tensor> filters,
                      const std::vector<float>& factors) {
  double peak = 0;
  std::vector<double> energy(factors.size());
  for (size_t c = 0; c < factors.size(); ++c) {
    peak = std::max(peak, channels.peaks[c] / factors[c]);
    energy[c] = channels.squares[c] / channels.count / factors[c] / factors[c];
  }
  double error = 0;
  for (const Tensor& filter : filters) {
    // For each output: its largest weight, the squares of its weights, and of its inputs.
    std::vector<std::array<double, 3>> outputs(filter.shape()[0] * filter.shape()[1]);
    for_each_weight(filter, [&](int64_t output, int64_t input, float weight) {
      const double scaled = weight * factors[input];
      auto& [largest, weights, inputs] = outputs[output];
      largest = std::max(largest, std::abs(scaled));
      weights += scaled * scaled;
      inputs += energy[input];
    });
    for (const auto& [largest, weights, inputs] : outputs) {
      error += (peak * peak * weights) + (largest * largest * inputs);
    }
  }
  return error;
}

bool is_uneven(std::vector<double> peaks) {
  constexpr double kSpread = 8;
  std::erase(peaks, 0);
  std::ranges::sort(peaks);
  return peaks.size() > 1 && peaks.back() > kSpread * peaks[peaks.size() / 4];
}

bool has_constant_weights(const Module& module, const Node* conv) {
  return conv && module.dtype(conv->inputs[1]) == DType::kF32 && module.constant(conv->inputs[1]) &&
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

Quantization clipped_map(const analysis::ProductInput& input, const analysis::Statistics& range) {
  const double width = (range.high - range.low) / analysis::ProductInput::kBins;
  const auto error_of = [&](double low, double high) {
    // Extremes carry more of a result than their share of the squared error suggests.
    constexpr double kClippingWeight = 4;
    const double rounding = std::pow((high - low) / 255, 2) / 12;
    double error = 0;
    double value = range.low + (width / 2);
    for (const double count : input.histogram) {
      const double clipped = value - std::clamp(value, low, high);
      error += count * (rounding + (kClippingWeight * clipped * clipped));
      value += width;
    }
    return error;
  };
  double low = range.low;
  double high = range.high;
  for (double* end : {&high, &low}) {
    const double whole = *end;
    std::pair best{error_of(low, high), whole};
    for (int step = 1; step < 40; ++step) {
      *end = whole * std::pow(0.93, step);
      best = std::min(best, {error_of(low, high), *end});
    }
    *end = best.second;
  }
  return Quantization::covering(static_cast<float>(low), static_cast<float>(high));
}

Tensor as_filters(const Module& module, const Node& product) {
  Tensor weights = *module.constant(product.inputs[1]);
  if (product.op != Op::Conv && !product.attributes.flag("transB"))
    weights = permuted(weights, {1, 0});
  const Shape& shape = weights.shape();
  const int64_t groups = product.attributes.integer("group", 1);
  return reshaped(weights.contiguous(),
                  {groups, shape[0] / groups, shape[1], shape.from(2).elements()});
}

std::vector<float> smoothing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters) {
  // A channel that the samples left quiet may not be on the next, so none is raised without limit.
  constexpr double kMostSpread = 1000;
  const size_t count = channels.peaks.size();
  std::vector<double> weight_peaks(count);
  for (const Tensor& filter : filters) {
    for_each_weight(filter, [&](int64_t, int64_t input, float weight) {
      weight_peaks[input] = std::max<double>(weight_peaks[input], std::abs(weight));
    });
  }
  const double top = std::ranges::max(channels.peaks);
  const double top_weight = std::ranges::max(weight_peaks);
  std::vector<float> best(count, 1);
  if (top == 0 || top_weight == 0) return best;
  double least_error = expected_error(channels, filters, best);
  for (const double strength : {0.25, 0.4, 0.55, 0.7, 0.85, 1.0}) {
    std::vector<float> factors(count);
    for (size_t c = 0; c < count; ++c) {
      const double input =
          channels.peaks[c] > 0 ? std::max(channels.peaks[c] / top, 1 / kMostSpread) : 1;
      const double weight = std::max(weight_peaks[c] / top_weight, 1 / kMostSpread);
      factors[c] = static_cast<float>(std::pow(input, strength) / std::pow(weight, 1 - strength));
    }
    if (const double error = expected_error(channels, filters, factors); error < least_error) {
      least_error = error;
      best = std::move(factors);
    }
  }
  return best;
}

Tensor scale_inputs(const Tensor& filters, std::span<const float> factors) {
  Tensor scaled = filters.clone();
  for_each_weight(scaled, [&](int64_t, int64_t input, float& weight) { weight *= factors[input]; });
  return scaled;
}

std::vector<Repair> equalize_layers(Module& module, const analysis::ProductInputs& inputs) {
  std::vector<Repair> repairs;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op != Op::Conv || !has_constant_weights(module, &node)) return false;
    const Node* relu = rw.sole_producer(node.inputs[0], Op::Relu);
    const Node* before = rw.sole_producer(relu ? relu->inputs[0] : node.inputs[0], Op::Conv);
    const analysis::ProductInput* input = inputs.of(node);
    if (!has_constant_weights(module, before) || !input || !is_uneven(input->channels.peaks))
      return false;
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
  passes::eliminate_dead_code(module);
  return repairs;
}

}  // namespace narrowcast::repairs
