#include "search/fitter.h"

#include <cmath>

#include "repairs/activation_ranges.h"

namespace narrowcast::search {

// The samples that set a range can never show what it clips. So it gets as much room above their
// highest peak as that has above their mean peak.
Quantization Fitter::whole_range(ValueId value) const {
  constexpr double kMostHeadroom = 3;
  const analysis::Statistics& seen = calibration_[value];
  const double headroom = std::min(seen.peak_spread(), kMostHeadroom);
  return Quantization::covering(static_cast<float>(headroom * seen.low),
                                static_cast<float>(headroom * seen.high));
}

Quantization Fitter::input_map(const Node& product, const Form& form) {
  const ValueId x = product.inputs[0];
  const analysis::ProductInput* input = form.is_repaired() ? inputs_().of(product) : nullptr;
  if (!input) return whole_range(x);
  if (form.smoothed) {
    // Each channel was seen to reach its own peak only, so the range leaves some room.
    constexpr double kHeadroom = 1.25;
    const std::span<const float> factors = smoothing(product, form);
    double peak = 0;
    for (size_t c = 0; c < factors.size(); ++c)
      peak = std::max(peak, input->channels.peaks[c] / factors[c]);
    const auto high = static_cast<float>(kHeadroom * peak);
    return Quantization::covering(calibration_[x].low < 0 ? -high : 0, high);
  }
  const auto [entry, is_new] = clipped_.try_emplace(input);
  if (is_new) entry->second = repairs::clipped_map(*input, calibration_[x]);
  return entry->second;
}

std::span<const float> Fitter::smoothing(const Node& product, const Form& form) {
  const analysis::ProductInput* input = form.smoothed ? inputs_().of(product) : nullptr;
  if (!input) return {};
  std::vector<float>& factors = factors_[input];
  if (!factors.empty()) return factors;
  // All readers of one input get the same factors, so that it is scaled and quantised once.
  std::vector<Tensor> filters;
  ir::for_each_node(module_.graph, [&](const Node& node) {
    if (inputs_().of(node) == input) filters.push_back(repairs::as_filters(module_, node));
  });
  return factors = repairs::smoothing_factors(input->channels, filters);
}

Tensor Fitter::smoothed_rows(const Node& node, size_t index, int64_t axis, const Form& form) {
  Tensor rows = as_rows(*module_.constant(node.inputs[index]), axis);
  const std::span<const float> factors = smoothing(node, form);
  if (factors.empty()) return rows;
  return reshaped(repairs::scale_inputs(repairs::as_filters(module_, node), factors), rows.shape());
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

const repairs::RoundedWeights& Fitter::weights(const Node& node, size_t index, int64_t axis,
                                               const Form& form) {
  const Tensor* bias =
      node.op == Op::Conv && form.multiplies_narrow() ? module_.constant(node.input(2)) : nullptr;
  const ValueId reader = bias || form.is_repaired() ? analysis::key_of(node) : kAbsent;
  return store_.rounded(*module_.constant(node.inputs[index]), axis, form, reader, [&] {
    // Runtimes hold a bias in int32, in units of both scales. A filter of tiny weights needs a
    // scale large enough for that, also when a call's range is narrower than the calibrated one.
    std::vector<float> least = bias ? bias->to_vector<float>() : std::vector<float>();
    const float input_scale = bias ? input_map(node, form).scale : 1;
    for (float& entry : least) entry = std::abs(entry) / input_scale * 0x1p-24F;
    repairs::RoundingAids aids{least};
    if (const analysis::ProductInput* input = form.fitted ? inputs_().of(node) : nullptr) {
      aids.gram = smoothed_gram(*input, smoothing(node, form));
      aids.rows = input->channels.count;
    }
    return repairs::round_weights(smoothed_rows(node, index, axis, form), codes_for(form.weights),
                                  aids, pool_);
  });
}

const std::vector<float>& Fitter::bias(const Node& conv, const Form& form) {
  const auto [entry, is_new] = biases_.try_emplace({conv.output(), form});
  std::vector<float>& bias = entry->second;
  if (!is_new) return bias;
  if (const Tensor* given = module_.constant(conv.input(2))) bias = given->to_vector<float>();
  const analysis::ProductInput* input = form.fitted ? inputs_().of(conv) : nullptr;
  if (!input) return bias;

  const std::span<const float> factors = smoothing(conv, form);
  const Tensor exact = smoothed_rows(conv, 1, 0, form).contiguous();
  const Tensor rounded = repairs::values_of(weights(conv, 1, 0, form), codes_for(form.weights));
  const Shape shape = repairs::as_filters(module_, conv).shape();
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

}  // namespace narrowcast::search
