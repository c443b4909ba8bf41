#include "quantize/fitter.h"

#include <cmath>

#include "quantize/clipping.h"
#include "quantize/smoothing.h"

namespace narrowcast::quantize {

using ir::kAbsent;
using ir::Node;
using ir::Op;
using ir::ValueId;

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
  const analysis::ProductInput* input =
      recipe.transforms.smoothing ? inputs_().of(product) : nullptr;
  if (!input) return {};
  std::vector<float>& factors = factors_[input];
  if (!factors.empty()) return factors;
  // All readers of one input get the same factors, so that it is scaled and quantised once.
  std::vector<Tensor> filters;
  filters.reserve(input->readers.size());
  for (const Node* reader : input->readers) filters.push_back(as_filters(module_, *reader));
  return factors = smoothing_factors(input->channels, filters);
}

Tensor Fitter::smoothed_rows(const Node& node, const WeightOperand& operand, const Recipe& recipe) {
  Tensor rows = as_rows(*module_.constant(node.inputs[operand.index]), operand.axis);
  const std::span<const float> factors = smoothing(node, recipe);
  if (factors.empty()) return rows;
  return reshaped(scale_inputs(as_filters(module_, node), factors), rows.shape());
}

Tensor Fitter::smoothed_gram(const analysis::ProductInput& input,
                             std::span<const float> factors) const {
  Tensor gram = input.gram.matrix(pool_);
  if (!gram) return gram;
  auto* entry = gram.mutable_data<double>();
  for (const double row : factors) {
    for (const double column : factors) *entry++ /= row * column;
  }
  return gram;
}

const RoundedWeights& Fitter::weights(const Node& node, const WeightOperand& operand,
                                      const Recipe& recipe) {
  const Tensor* bias = node.op == Op::Conv && recipe.activations.is_integer()
                           ? module_.constant(node.input(2))
                           : nullptr;
  const ValueId reader = bias || recipe.is_repaired() ? analysis::key_of(node) : kAbsent;
  return store_.rounded(
      *module_.constant(node.inputs[operand.index]), operand.axis, recipe, reader, [&] {
        // Runtimes hold a bias in int32, in units of both scales. A filter of tiny weights needs a
        // scale large enough for that, also when a dynamic range is narrower than the calibrated
        // one.
        std::vector<float> least = bias ? bias->to_vector<float>() : std::vector<float>();
        const float input_scale = bias ? input_map(node, recipe).scale : 1;
        for (float& entry : least) entry = std::abs(entry) / input_scale * 0x1p-24F;
        RoundingAids aids{least};
        const bool uses_gptq = recipe.rounding == WeightRounding::kGptq;
        if (const analysis::ProductInput* input = uses_gptq ? inputs_().of(node) : nullptr) {
          aids.gram = smoothed_gram(*input, smoothing(node, recipe));
          aids.rows = input->channels.count;
        }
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
  const Tensor exact = smoothed_rows(conv, {1, 0}, recipe).contiguous();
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
