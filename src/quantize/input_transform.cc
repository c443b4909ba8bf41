#include "quantize/input_transform.h"

#include <numeric>
#include <random>

#include "quantize/smoothing.h"

namespace narrowcast::quantize {

int64_t rotation_for(int64_t channels) {
  const int64_t block = std::gcd(channels, ops::kLongestRotation);
  return block >= ops::kShortestRotation ? block : 1;
}

// Without random signs, what the channels have in common would all land in one of them.
void InputTransform::add_rotation(int64_t channels, int64_t longest) {
  rotation = std::min(rotation_for(channels), longest);
  divisors.resize(channels, 1);
  std::mt19937 signs;  // NOLINT(*-random-generator-seed): a conversion is repeatable.
  for (float& divisor : divisors) divisor = signs() % 2 == 0 ? divisor : -divisor;
}

Tensor InputTransform::weights_for(const Tensor& filters) const {
  if (divisors.empty()) return filters;
  if (rotation == 1) return scale_inputs(filters, divisors);
  std::vector<float> factors = divisors;
  for (float& factor : factors) factor /= static_cast<float>(rotation);
  Tensor weights = scale_inputs(filters, factors);
  // In bands, as the work is in FP64.
  constexpr int64_t kBand = 1 << 14;
  const Tensor blocks = reshaped(weights, {weights.size() / rotation, rotation});
  for (int64_t first = 0; first < blocks.shape()[0]; first += kBand / rotation) {
    const Tensor band =
        sliced(blocks, 0, first, std::min(kBand / rotation, blocks.shape()[0] - first));
    const Tensor turned = ops::rotated(band, rotation);
    std::copy_n(turned.data<double>(), band.size(), band.mutable_data<float>());
  }
  return weights;
}

std::vector<float> InputTransform::bias_for(const Tensor& filters) const {
  if (offsets.empty()) return {};
  std::vector<float> bias(filters.shape()[1]);
  const auto* weights = filters.data<float>();
  for (float& entry : bias) {
    entry = static_cast<float>(std::transform_reduce(offsets.begin(), offsets.end(), weights, 0.0,
                                                     std::plus{}, std::multiplies<double>{}));
    weights += offsets.size();
  }
  return bias;
}

Tensor InputTransform::gram_for(Tensor gram, const analysis::ChannelRanges& rows) const {
  auto* entry = gram.mutable_data<double>();
  for (size_t i = 0; i < divisors.size(); ++i) {
    for (size_t j = 0; j < divisors.size(); ++j, ++entry) {
      if (!offsets.empty()) {
        *entry -=
            (offsets[i] * (rows.sums[j] - (rows.count * offsets[j]))) + (offsets[j] * rows.sums[i]);
      }
      *entry /= double{divisors[i]} * divisors[j];
    }
  }
  if (rotation == 1) return gram;
  gram = permuted(ops::rotated(gram, rotation), {1, 0}).contiguous();
  return ops::rotated(gram, rotation);
}

}  // namespace narrowcast::quantize
