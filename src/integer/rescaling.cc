#include "integer/rescaling.h"

#include <bit>

#include "base/errors.h"
#include "quantize/weight_rounding.h"

namespace narrowcast::integer {
namespace {

double scale_of_channel(const Codes& codes, int64_t channel) {
  return codes.scale * (codes.channel_scales.empty() ? 1 : codes.channel_scales[channel]);
}

// A convolution from codes to codes, before anything is rounded.
struct InCodes {
  std::vector<double> weights;
  std::vector<double> bias;
  /// Of each input channel's codes, less their zero point.
  std::vector<double> means;
};

int64_t input_channel(const Convolution& layer, int64_t weight) {
  return layer.is_depthwise ? weight / layer.depth() : weight % layer.input_channels;
}

InCodes in_codes(const Convolution& layer, const Codes& input, const Codes& output,
                 const LayerInput* seen) {
  InCodes result{layer.weights, layer.bias, std::vector(layer.input_channels, 0.0)};
  for (int64_t i = 0; i < std::ssize(layer.weights); ++i) {
    result.weights[i] *= scale_of_channel(input, input_channel(layer, i)) /
                         scale_of_channel(output, i / layer.depth());
  }
  for (int64_t c = 0; c < layer.channels; ++c) result.bias[c] /= scale_of_channel(output, c);
  for (int64_t c = 0; seen && c < layer.input_channels; ++c)
    result.means[c] = seen->channels.sums[c] / seen->channels.count / scale_of_channel(input, c);
  return result;
}

Tensor gram_of_codes(const Convolution& layer, const Codes& input, const LayerInput* seen,
                     ThreadPool& pool) {
  const Tensor gram = seen ? seen->gram.matrix(pool) : Tensor();
  const auto scale_at = [&](int64_t i) {
    return scale_of_channel(input, i % layer.input_channels);
  };
  for (int64_t i = 0; i < gram.size(); ++i)
    gram.mutable_data<double>()[i] /= scale_at(i / layer.depth()) * scale_at(i);
  return gram;
}

}  // namespace

Rescaling rescaling_for(std::span<const double> factors, bool after_wide_product) {
  // With less, TOSA would not take every value that a layer can have.
  const int least_shift = after_wide_product ? 18 : 10;
  int exponent = 0;
  std::frexp(std::ranges::max(factors), &exponent);
  Rescaling rescaling{.shift = std::clamp(31 - exponent, least_shift, 32)};
  for (const double factor : factors) {
    constexpr double kLargest = 32767 << 16;
    const auto exact =
        static_cast<uint32_t>(std::min(std::round(std::ldexp(factor, rescaling.shift)), kLargest));
    const int dropped =
        after_wide_product ? std::max(static_cast<int>(std::bit_width(exact)) - 15, 0) : 0;
    const uint32_t unit = 1U << dropped;
    rescaling.multipliers.push_back(static_cast<int32_t>((exact + (unit / 2)) / unit * unit));
  }
  return rescaling;
}

Numbers convolution_numbers(const Convolution& layer, const Codes& input, const Codes& output,
                            const LayerInput* seen, ThreadPool& pool) {
  const InCodes exact = in_codes(layer, input, output, seen);
  const int64_t depth = layer.depth();
  const Tensor rows = Tensor::of({layer.channels, depth}, exact.weights);
  // A finer step would leave its multiplier under ten bits.
  std::vector least_steps(layer.channels, 0x1p-22F);
  const quantize::RoundingAids aids{least_steps, gram_of_codes(layer, input, seen, pool),
                                    seen ? seen->windows : 0};
  const double largest_code = input.bits == 8 ? 256 : 32768;
  // A channel whose sum could overflow gets coarser weights, until none can.
  constexpr int kMostTries = 20;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const auto rounded = quantize::round_weights(rows, per_channel(DType::kI8, 8), aids, pool);
    Numbers numbers{.weights = rounded.codes.to_vector<int8_t>()};
    std::vector<double> steps = rounded.scales.to_vector<double>();
    for (int64_t c = 0; c < layer.channels; ++c) {
      const std::span row = std::span(numbers.weights).subspan(c * depth, depth);
      if (std::ranges::count(row, 0) == depth) steps[c] = least_steps[c];
    }
    numbers.rescaling = rescaling_for(steps, input.bits == 16);
    for (int64_t c = 0; c < layer.channels; ++c) {
      const double step =
          std::ldexp(std::max(numbers.rescaling.multipliers[c], 1), -numbers.rescaling.shift);
      double bias = exact.bias[c] / step;
      double reach = 0;
      for (int64_t i = c * depth; i < (c + 1) * depth; ++i) {
        bias +=
            ((exact.weights[i] / step) - numbers.weights[i]) * exact.means[input_channel(layer, i)];
        reach += std::abs(numbers.weights[i]) * largest_code;
      }
      const double excess = (reach + std::abs(bias) + 1) / INT32_MAX;
      if (excess <= 1) {
        numbers.bias.push_back(static_cast<int32_t>(std::round(bias)));
      } else {
        least_steps[c] = static_cast<float>(1.05 * excess * steps[c]);
      }
    }
    if (std::ssize(numbers.bias) == layer.channels) return numbers;
  }
  fail("its sums do not fit in 32 bits");
}

}  // namespace narrowcast::integer
