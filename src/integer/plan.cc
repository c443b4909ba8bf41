#include "integer/plan.h"

#include <bit>

#include "base/errors.h"
#include "integer/rescaling.h"

namespace narrowcast::integer {
namespace {

constexpr int kSegments = 512;
constexpr int kSegmentBits = 7;

Rescaling rescaling_by(double factor, bool after_wide_product = false) {
  return rescaling_for({&factor, 1}, after_wide_product);
}

Rescaling shift_right(int bits) { return {{1}, bits}; }

// Each term is multiplied by a whole number of up to 15 bits, which an NPU does as it adds.
Numbers sum_numbers(const Codes& first, const Codes& second, const Codes& output) {
  constexpr double kLargestFactor = 1 << 14;
  const std::array terms{&first, &second};
  const auto unit = [&](const Codes& term) {
    return term.bits < std::max(first.bits, second.bits) ? kByteToHalf : 1;
  };
  const auto ratio = [&](const Codes& term) {
    return double{term.scale} / unit(term) / output.scale;
  };
  const int shift = std::ilogb(kLargestFactor / std::max(ratio(first), ratio(second)));
  Numbers numbers{.rescaling = shift_right(std::clamp(shift, 2, 30))};
  for (size_t i = 0; i < terms.size(); ++i) {
    const double factor = std::round(std::ldexp(ratio(*terms[i]), numbers.rescaling.shift));
    numbers.factors[i] = static_cast<int32_t>(std::min(factor, kLargestFactor)) * unit(*terms[i]);
  }
  return numbers;
}

Numbers table_numbers(const Table& table, const Codes& input, const Codes& output) {
  const bool interpolates = input.bits == 16;
  std::vector<double> points(interpolates ? kSegments + 1 : 256);
  for (int i = 0; i < std::ssize(points); ++i)
    points[i] = input.real_of(input.lowest() + (interpolates ? i << kSegmentBits : i));
  // Entries that are interpolated to 8-bit codes have more bits than those.
  const int finer = interpolates && output.bits == 8 ? 7 : 0;
  const Codes entries =
      finer > 0 ? Codes{.bits = 16, .scale = std::ldexp(output.scale, -finer)} : output;
  Numbers numbers{.rescaling = shift_right(kSegmentBits + finer)};
  for (const double value : table.function(points)) {
    const int32_t entry = std::max(entries.code_of(value), -INT16_MAX);
    // TOSA limits the step between two entries.
    const int32_t last = interpolates && !numbers.table.empty() ? numbers.table.back() : entry;
    numbers.table.push_back(std::clamp(entry, last - INT16_MAX, last + INT16_MAX));
  }
  return numbers;
}

// The table holds exp(x) for x from -16 to 0.
Numbers softmax_numbers(const Softmax& softmax, const Codes& input, const Codes& output) {
  constexpr double kPlacesPerUnit = 4096;
  constexpr double kPeak = 32000;
  constexpr int kBitsToSpare = 9;
  const int length_bits = static_cast<int>(std::bit_width<uint64_t>(softmax.length - 1));
  Numbers numbers{.to_table = rescaling_by(input.scale * kPlacesPerUnit),
                  .table_shift = std::max(length_bits - kBitsToSpare, 0),
                  .rescaling = rescaling_by(std::ldexp(1.0 / output.scale, -kReciprocalBits))};
  for (int i = 0; i <= kSegments; ++i) {
    const double x = ((i << kSegmentBits) - UINT16_MAX) / kPlacesPerUnit;
    numbers.table.push_back(static_cast<int32_t>(std::round(kPeak * std::exp(x))));
  }
  return numbers;
}

Numbers numbers_for(const Layer& layer, const std::vector<Codes>& codes, const LayerInput* seen,
                    ThreadPool& pool) {
  if (layer.moves() || layer.as<Input>()) return {};
  const Codes& input = codes[layer.inputs[0]];
  Codes output = codes[layer.output];
  // On so coarse a scale, all that the layer computes rounds to zero.
  if (output.scale == Codes::kBlankScale) output.scale = 1 / Codes::kBlankScale;
  const double ratio = double{input.scale} / output.scale;
  if (const auto* convolution = layer.as<Convolution>())
    return convolution_numbers(*convolution, input, output, seen, pool);
  if (const auto* sums = layer.as<Pool>())
    return {.rescaling = rescaling_by(sums->gain * ratio, input.bits == 16)};
  if (const auto* table = layer.as<Table>()) return table_numbers(*table, input, output);
  if (const auto* softmax = layer.as<Softmax>()) return softmax_numbers(*softmax, input, output);
  const Codes& second = codes[layer.inputs[1]];
  if (layer.as<Arithmetic>()->multiplies) return {.rescaling = rescaling_by(ratio * second.scale)};
  return sum_numbers(input, second, output);
}

}  // namespace

int32_t Codes::code_of(double real) const {
  const double code = std::isnan(real) ? zero_point : std::round(real / scale) + zero_point;
  return static_cast<int32_t>(std::clamp<double>(code, lowest(), highest()));
}

std::vector<int32_t> Plan::constant(BufferId buffer) const {
  const std::vector<double>& values = network.buffers[buffer].constant;
  std::vector<int32_t> result(values.size());
  std::ranges::transform(values, result.begin(),
                         [&](double x) { return codes[buffer].code_of(x); });
  return result;
}

std::vector<Codes> choose_codes(const Ranges& ranges, std::span<const int> bits) {
  std::vector<Codes> all;
  for (BufferId id = 0; id < ranges.family_of.size(); ++id) {
    const auto [low, high] = ranges.families[ranges.family_of[id]];
    Codes& codes = all.emplace_back(bits[ranges.family_of[id]]);
    if (codes.bits == 8) codes.channel_scales = ranges.channel_scales[id];
    const double step = codes.bits == 8 ? (high - low) / 255 : std::max(-low, high) / INT16_MAX;
    if (step <= Codes::kBlankScale) continue;
    codes.scale = static_cast<float>(step);
    if (codes.bits == 8) codes.zero_point = INT8_MIN + static_cast<int>(std::round(-low / step));
  }
  return all;
}

Plan make_plan(const Network& network, const Ranges& ranges, std::span<const int> bits,
               ThreadPool& pool) {
  Plan plan{network, choose_codes(ranges, bits)};
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    Numbers& numbers = plan.numbers.emplace_back(with_context(layer.origin, [&] {
      return numbers_for(layer, plan.codes, ranges.layer_inputs[i], pool);
    }));
    numbers.low = plan.codes[layer.output].code_of(layer.low);
    numbers.high = plan.codes[layer.output].code_of(layer.high);
  }
  return plan;
}

}  // namespace narrowcast::integer
