#include "quantize/fitter.h"

#include <cmath>
#include <set>

#include "quantize/clipping.h"
#include "quantize/smoothing.h"

namespace narrowcast::quantize {

using ir::kAbsent;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

analysis::ChannelRanges merged_channels(std::span<const analysis::ProductInput* const> inputs) {
  analysis::ChannelRanges all = inputs[0]->channels;
  for (const analysis::ProductInput* input : inputs.subspan(1)) {
    all.count += input->channels.count;
    for (size_t c = 0; c < all.peaks.size(); ++c) {
      all.peaks[c] = std::max(all.peaks[c], input->channels.peaks[c]);
      all.sums[c] += input->channels.sums[c];
      all.squares[c] += input->channels.squares[c];
    }
  }
  return all;
}

}  // namespace

// The samples that set a range can never show what it clips. So it gets as much room above their
// highest peak as that has above their mean peak.
Quantization Fitter::calibrated_map(ValueId value, const Encoding& encoding) const {
  constexpr double kMostHeadroom = 3;
  const analysis::Statistics& seen = calibration_[value];
  const double headroom = std::min(seen.peak_spread(), kMostHeadroom);
  return Codec(encoding).map_for(static_cast<float>(headroom * seen.low),
                                 static_cast<float>(headroom * seen.high));
}

Quantization Fitter::input_map(const Node& product, const Recipe& recipe) {
  const ValueId x = product.inputs[0];
  const Transforms& transforms = recipe.transforms;
  const analysis::ProductInput* input =
      transforms.smoothing || transforms.clipping ? inputs_().of(product) : nullptr;
  if (!input) return calibrated_map(x, recipe.activations);
  const Codec codec(recipe.activations);
  if (transforms.smoothing) {
    // Each channel was seen to reach its own peak only, so the range leaves some room.
    constexpr double kHeadroom = 1.25;
    const std::span<const float> factors = smoothing(product, recipe);
    double peak = 0;
    for (size_t c = 0; c < factors.size(); ++c)
      peak = std::max(peak, input->channels.peaks[c] / factors[c]);
    const auto high = static_cast<float>(kHeadroom * peak);
    return codec.map_for(calibration_[x].low < 0 ? -high : 0, high);
  }
  const auto [entry, is_new] = clipped_.try_emplace({input, recipe.activations});
  if (is_new) entry->second = clipped_map(*input, calibration_[x], codec);
  return entry->second;
}

std::span<const float> Fitter::smoothing(const Node& product, const Recipe& recipe) {
  return smoothing_of(product, recipe).factors;
}

// All readers of one input get the same factors, so that it is scaled and quantised once. So do all
// readers of the same weights, so that those are stored once.
std::vector<const analysis::ProductInput*> Fitter::inputs_tied_to(
    const analysis::ProductInput& input) {
  std::vector tied{&input};
  for (size_t next = 0; next < tied.size(); ++next) {
    for (const Node* reader : tied[next]->readers) {
      for (const WeightOperand& operand : weight_operands(module_, *reader)) {
        for (const Node* sharer : shared_.readers(*reader, operand)) {
          const analysis::ProductInput* other = inputs_().of(*sharer);
          if (other && other->channels.peaks.size() == input.channels.peaks.size() &&
              std::ranges::count(tied, other) == 0) {
            tied.push_back(other);
          }
        }
      }
    }
  }
  return tied;
}

const Fitter::Smoothing& Fitter::smoothing_of(const Node& product, const Recipe& recipe) {
  const analysis::ProductInput* input =
      recipe.transforms.smoothing ? inputs_().of(product) : nullptr;
  if (!input || smoothings_.contains(input)) return smoothings_[input];
  const std::vector<const analysis::ProductInput*> tied = inputs_tied_to(*input);
  std::vector<Tensor> filters;
  std::set<ValueId> seen;
  for (const analysis::ProductInput* each : tied) {
    for (const Node* reader : each->readers) {
      if (seen.insert(reader->inputs[1]).second) filters.push_back(as_filters(module_, *reader));
    }
  }
  const Smoothing made{smoothing_factors(merged_channels(tied), filters),
                       analysis::key_of(product)};
  for (const analysis::ProductInput* each : tied) smoothings_[each] = made;
  return smoothings_[input];
}

Tensor Fitter::smoothed_rows(const Node& node, const WeightOperand& operand, const Recipe& recipe) {
  Tensor rows = as_rows(*module_.constant(node.inputs[operand.index]), operand.axis);
  const std::span<const float> factors = smoothing(node, recipe);
  if (factors.empty()) return rows;
  return reshaped(scale_inputs(as_filters(module_, node), factors), rows.shape());
}

// GPTQ fits shared weights to the inputs of all their readers together.
void Fitter::add_grams(Readers readers, std::span<const float> factors, RoundingAids& aids) {
  std::set<const analysis::ProductInput*> seen;
  for (const Node* reader : readers) {
    const analysis::ProductInput* input = inputs_().of(*reader);
    if (!input || !calibration_[reader->inputs[0]].all_finite || !seen.insert(input).second)
      continue;
    const Tensor gram = input->gram.matrix(pool_);
    if (!gram) continue;
    aids.rows += input->channels.count;
    if (!aids.gram) {
      aids.gram = gram;
      continue;
    }
    for (int64_t i = 0; i < gram.size(); ++i)
      aids.gram.mutable_data<double>()[i] += gram.data<double>()[i];
  }
  if (!aids.gram) return;
  auto* entry = aids.gram.mutable_data<double>();
  for (const double row : factors) {
    for (const double column : factors) *entry++ /= row * column;
  }
}

// Runtimes hold a bias in int32, in units of both scales. A filter of tiny weights needs a scale
// large enough for that, also when a dynamic range is narrower than the calibrated one.
std::vector<float> Fitter::least_scales(Readers readers, const Recipe& recipe) {
  std::vector<float> least;
  for (const Node* conv : readers) {
    const Tensor* bias = conv->op == Op::Conv ? module_.constant(conv->input(2)) : nullptr;
    if (!bias || !calibration_[conv->output()].reached) continue;
    const float input_scale = input_map(*conv, recipe).scale;
    const std::vector<float> entries = bias->to_vector<float>();
    least.resize(entries.size());
    for (size_t i = 0; i < entries.size(); ++i)
      least[i] = std::max(least[i], std::abs(entries[i]) / input_scale * 0x1p-24F);
  }
  return least;
}

const RoundedWeights& Fitter::weights(const Node& node, const WeightOperand& operand,
                                      const Recipe& recipe) {
  const std::array alone{&node};
  Readers readers = shared_.readers(node, operand);
  const Smoothing& smoothed = smoothing_of(node, recipe);
  Recipe fitted = recipe;
  ValueId owner = smoothed.leader;
  if (readers.empty()) {
    readers = alone;
    owner = analysis::key_of(node);
    // Without a bias or a repair, many recipes have the same codes.
    const bool has_integer_bias =
        node.op == Op::Conv && recipe.activations.is_integer() && module_.constant(node.input(2));
    if (!has_integer_bias && !recipe.is_repaired()) owner = kAbsent;
  } else if (owner == kAbsent) {
    // One copy serves the readers that multiply its codes and those that do not.
    fitted = {.activations = kStaticUint8, .weights = recipe.weights, .rounding = recipe.rounding};
  }
  return store_.rounded(
      *module_.constant(node.inputs[operand.index]), operand.axis, fitted, owner, [&] {
        const std::vector<float> least =
            fitted.activations.is_integer() ? least_scales(readers, fitted) : std::vector<float>();
        RoundingAids aids{least};
        if (recipe.rounding == WeightRounding::kGptq) add_grams(readers, smoothed.factors, aids);
        return round_weights(smoothed_rows(node, operand, recipe), recipe.weights, aids, pool_);
      });
}

const std::vector<float>& Fitter::bias(const Node& conv, const Recipe& recipe) {
  const auto [entry, is_new] = biases_.try_emplace({conv.output(), recipe});
  std::vector<float>& bias = entry->second;
  if (!is_new) return bias;
  if (const Tensor* given = module_.constant(conv.input(2))) bias = given->to_vector<float>();
  const analysis::ProductInput* input =
      recipe.transforms.bias_correction ? inputs_().of(conv) : nullptr;
  if (!input) return bias;

  const std::span<const float> factors = smoothing(conv, recipe);
  const Tensor exact = smoothed_rows(conv, {1, 0}, recipe).contiguous(DType::kF32);
  const Tensor rounded = values_of(weights(conv, {1, 0}, recipe), recipe.weights);
  const Shape shape = as_filters(module_, conv).shape();
  bias.resize(shape[0] * shape[1]);
  int64_t at = 0;
  for (int64_t output = 0; output < std::ssize(bias); ++output) {
    for (int64_t c = output / shape[1] * shape[2], end = c + shape[2]; c < end; ++c) {
      const double mean =
          input->channels.sums[c] / input->channels.count / (factors.empty() ? 1 : factors[c]);
      for (int64_t tap = 0; tap < shape[3]; ++tap, ++at) {
        bias[output] +=
            static_cast<float>(mean * (exact.data<float>()[at] - rounded.data<float>()[at]));
      }
    }
  }
  return bias;
}

}  // namespace narrowcast::quantize
