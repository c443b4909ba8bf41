#include "quantize/fitter.h"

#include <cmath>
#include <set>

#include "formats/short_sums.h"
#include "quantize/clipping.h"
#include "quantize/short_sums.h"
#include "quantize/smoothing.h"

namespace narrowcast::quantize {

using ir::kAbsent;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

// A rotated element is a signed sum of a block's, so it is about normal, but for one outlier's
// part.
double rotated_peak(const analysis::ChannelRanges& channels, const InputTransform& transform) {
  double peak = 0;
  for (size_t first = 0; first < channels.peaks.size(); first += transform.rotation) {
    double variance = 0;
    double outlier = 0;
    for (size_t c = first; c < first + transform.rotation; ++c) {
      const double mean = transform.offsets.empty() ? 0 : transform.offsets[c];
      const double divisor = std::abs(transform.divisors[c]);
      variance +=
          std::max((channels.squares[c] / channels.count) - (mean * mean), 0.0) / divisor / divisor;
      outlier = std::max(outlier, (channels.peaks[c] - std::abs(mean)) / divisor);
    }
    peak = std::max({peak, 5 * std::sqrt(variance), outlier + (3 * std::sqrt(variance))});
  }
  return peak;
}

InputTransform fit_transform(const analysis::ChannelRanges& channels,
                             std::span<const Tensor> filters, const Transforms& kind) {
  // A short rotation leaves an outlier standing out.
  constexpr int64_t kShortestThatEvens = 32;
  const int64_t count = std::ssize(channels.peaks);
  const bool is_evened = kind.rotation && rotation_for(count) >= kShortestThatEvens;
  InputTransform transform{.divisors = is_evened
                                           ? balancing_factors(channels, filters, kind.centring)
                                           : smoothing_factors(channels, filters)};
  for (int64_t c = 0; kind.centring && c < count; ++c)
    transform.offsets.push_back(static_cast<float>(channels.sums[c] / channels.count));
  if (kind.rotation) transform.add_rotation(count, kind.longest_rotation);
  return transform;
}

}  // namespace

Quantization Fitter::calibrated_map(ValueId value, const Encoding& encoding) const {
  const analysis::Statistics& seen = calibration_[value];
  const double headroom = seen.headroom();
  return Codec(encoding).map_for(
      static_cast<float>(headroom * seen.low),
      static_cast<float>(std::min(headroom * seen.high, rules_.ceiling_of(value))));
}

Quantization Fitter::input_map(const Node& product, const Recipe& recipe) {
  const ValueId x = product.inputs[0];
  const Transforms& transforms = recipe.transforms;
  const analysis::ProductInput* input = transforms.smoothing ? inputs_().of(product) : nullptr;
  if (!input) return map_of(x, recipe.activations, transforms.clipping);
  const Codec codec(recipe.activations);
  const InputTransform& applied = transform(product, recipe);
  if (applied.rotation > 1) {
    const auto peak = static_cast<float>(rotated_peak(input->channels, applied));
    return codec.map_for(-peak, peak);
  }
  // Each channel was seen to reach its own peak only, so the range leaves some room.
  constexpr double kHeadroom = 1.25;
  double peak = 0;
  for (size_t c = 0; c < applied.divisors.size(); ++c) {
    const double offset = applied.offsets.empty() ? 0 : std::abs(applied.offsets[c]);
    peak = std::max(peak, (input->channels.peaks[c] + offset) / applied.divisors[c]);
  }
  const auto high = static_cast<float>(kHeadroom * peak);
  return codec.map_for(calibration_[x].low < 0 || !applied.offsets.empty() ? -high : 0, high);
}

Quantization Fitter::map_of(ValueId value, const Encoding& encoding, bool clips) {
  value = rules_.source_of(value);
  const std::span<const double> histogram =
      clips ? inputs_().histogram(value) : std::span<const double>();
  if (histogram.empty()) return calibrated_map(value, encoding);
  const auto [entry, is_new] = clipped_.try_emplace({value, encoding});
  if (is_new) entry->second = clipped_map(histogram, calibration_[value], Codec(encoding));
  return entry->second;
}

const InputTransform& Fitter::transform(const Node& product, const Recipe& recipe) {
  return fitted_transform(product, recipe).transform;
}

const std::vector<float>& Fitter::centring_bias(const Node& product, const Recipe& recipe) {
  const auto [entry, is_new] = centring_biases_.try_emplace({product.output(), recipe.transforms});
  if (is_new && recipe.transforms.centring)
    entry->second = transform(product, recipe).bias_for(as_filters(module_, product));
  return entry->second;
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

const Fitter::Fitted& Fitter::fitted_transform(const Node& product, const Recipe& recipe) {
  Transforms kind = recipe.transforms.unfitted();
  kind.centring = recipe.transforms.centring;
  const analysis::ProductInput* input =
      recipe.transforms.smoothing ? inputs_().of(product) : nullptr;
  static const Fitted kNone;
  if (!input && !kind.rotation) return kNone;
  if (!input) {
    const int64_t channels = weight_operands(module_, product)[0].depth(module_, product);
    const auto [entry, is_new] = rotations_.try_emplace({channels, kind.longest_rotation});
    if (is_new) entry->second.transform.add_rotation(channels, kind.longest_rotation);
    return entry->second;
  }
  if (transforms_.contains({input, kind})) return transforms_[{input, kind}];
  const std::vector<const analysis::ProductInput*> tied = inputs_tied_to(*input);
  std::vector<Tensor> filters;
  std::set<ValueId> seen;
  for (const analysis::ProductInput* each : tied) {
    for (const Node* reader : each->readers) {
      if (seen.insert(reader->inputs[1]).second) filters.push_back(as_filters(module_, *reader));
    }
  }
  // Less the samples' mean, a quiet input would be large, and rounded too coarsely.
  Transforms safe = kind;
  safe.centring &= std::ranges::none_of(tied, [&](const analysis::ProductInput* each) {
    return fading_[each->readers[0]->inputs[0]];
  });
  const Fitted made{fit_transform(analysis::merged_channels(tied), filters, safe),
                    analysis::key_of(product)};
  for (const analysis::ProductInput* each : tied) transforms_[{each, kind}] = made;
  return transforms_[{input, kind}];
}

Tensor Fitter::transformed_rows(const Node& node, const WeightOperand& operand,
                                const Recipe& recipe) {
  const Tensor& weights = *module_.constant(node.inputs[operand.index]);
  const InputTransform& undone = transform(node, recipe);
  if (undone.divisors.empty()) return as_rows(weights, operand.axis);
  const int64_t channels = weights.shape()[operand.axis];
  return reshaped(undone.weights_for(as_filters(module_, node)),
                  {channels, weights.size() / channels});
}

// GPTQ fits shared weights to the inputs of all their readers together.
void Fitter::add_grams(Readers readers, const InputTransform& transform, RoundingAids& aids) {
  std::vector<const analysis::ProductInput*> seen;
  for (const Node* reader : readers) {
    const analysis::ProductInput* input = inputs_().of(*reader);
    if (!input || !calibration_[reader->inputs[0]].all_finite ||
        std::ranges::count(seen, input) > 0)
      continue;
    const Tensor gram = input->gram.matrix(pool_);
    if (!gram) continue;
    seen.push_back(input);
    aids.rows += input->channels.count;
    if (!aids.gram) {
      aids.gram = gram;
      continue;
    }
    for (int64_t i = 0; i < gram.size(); ++i)
      aids.gram.mutable_data<double>()[i] += gram.data<double>()[i];
  }
  if (aids.gram)
    aids.gram = transform.gram_for(std::move(aids.gram), analysis::merged_channels(seen));
}

// Runtimes hold a bias in int32, in units of both scales. A filter of tiny weights needs a scale
// large enough for that, also when a dynamic range is narrower than the calibrated one.
std::vector<float> Fitter::least_scales(Readers readers, const Recipe& recipe) {
  const float most_units = recipe.activations.bits > 8 ? 0x1p30F : 0x1p24F;
  std::vector<float> least;
  for (const Node* conv : readers) {
    const Tensor* bias = bias_by_channel(module_, *conv);
    if (!bias || !calibration_[conv->output()].reached) continue;
    const float input_scale = input_map(*conv, recipe).scale;
    const std::vector<float> entries = bias->to_vector<float>();
    least.resize(entries.size());
    for (size_t i = 0; i < entries.size(); ++i)
      least[i] = std::max(least[i], std::abs(entries[i]) / input_scale / most_units);
  }
  return least;
}

RoundedWeights Fitter::round(const Node& node, const WeightOperand& operand, const Recipe& recipe,
                             Readers readers) {
  const bool has_bias_in_codes = recipe.activations.is_integer() &&
                                 recipe.weights.per == Granularity::kChannel &&
                                 recipe.activations.per != Granularity::kRow;
  std::vector<float> least =
      has_bias_in_codes ? least_scales(readers, recipe) : std::vector<float>();
  Tensor rows = transformed_rows(node, operand, recipe);
  const Shape& shape = module_.constant(node.inputs[operand.index])->shape();
  const int64_t taps = node.op == Op::Conv ? shape.from(2).elements() : 1;
  const bool shortens =
      recipe.weights == per_channel(DType::kI8, 7) && rows.shape()[1] % (kShortSumRun * taps) == 0;
  const bool lightens = recipe.weights.has_light_pairs;
  if (shortens || lightens) {
    rows = rows.contiguous(DType::kF32);
    const std::vector<float> scales =
        lightens ? scales_for_light_pairs(rows, taps) : scales_for_short_sums(rows, taps);
    least.resize(scales.size());
    std::ranges::transform(least, scales, least.begin(), std::ranges::max);
  }
  RoundingAids aids{least};
  if (recipe.rounding == WeightRounding::kGptq) add_grams(readers, transform(node, recipe), aids);
  RoundedWeights rounded = round_weights(rows, recipe.weights, aids, pool_);
  if (shortens) shorten_sums(rounded.codes, taps);
  if (lightens) lighten_pairs(rounded.codes, taps);
  return rounded;
}

const RoundedWeights& Fitter::weights(const Node& node, const WeightOperand& operand,
                                      const Recipe& recipe) {
  const std::array alone{&node};
  Readers readers = shared_.readers(node, operand);
  Recipe fitted = recipe;
  ValueId owner = fitted_transform(node, recipe).leader;
  if (readers.empty()) {
    readers = alone;
    owner = analysis::key_of(node);
    // Without a bias or a repair, many recipes have the same codes.
    const bool has_integer_bias =
        recipe.activations.is_integer() && bias_by_channel(module_, node) != nullptr;
    if (!has_integer_bias && !recipe.is_repaired()) owner = kAbsent;
  } else if (owner == kAbsent) {
    // One copy serves the readers that multiply its codes and those that do not.
    fitted = {.activations = kStaticUint8,
              .weights = recipe.weights,
              .transforms = recipe.transforms.unfitted(),
              .rounding = recipe.rounding};
  }
  return store_.rounded(*module_.constant(node.inputs[operand.index]), operand.axis, fitted, owner,
                        [&] { return round(node, operand, fitted, readers); });
}

const std::vector<float>& Fitter::bias(const Node& conv, const Recipe& recipe) {
  const auto [entry, is_new] = biases_.try_emplace({conv.output(), recipe});
  std::vector<float>& bias = entry->second;
  if (!is_new) return bias;
  if (const Tensor* given = module_.constant(conv.input(2))) bias = given->to_vector<float>();
  const analysis::ProductInput* input =
      recipe.transforms.bias_correction ? inputs_().of(conv) : nullptr;
  if (!input) return bias;

  const std::span<const float> factors = transform(conv, recipe).divisors;
  const Tensor exact = transformed_rows(conv, {1, 0}, recipe).contiguous(DType::kF32);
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
