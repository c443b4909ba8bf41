#include "integer/ranges.h"

#include "base/disjoint_sets.h"
#include "base/errors.h"
#include "formats/elements.h"

namespace narrowcast::integer {
namespace {

Range joined(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range range_of(std::span<const double> values) {
  Range range;
  for (const double value : values) {
    if (!std::isnan(value)) range = joined(range, {value, value});
  }
  return range;
}

std::vector<double> points_over(Range range) {
  constexpr int kSteps = 4096;
  std::vector<double> points(kSteps + 1);
  for (int i = 0; i <= kSteps; ++i) points[i] = range.low + ((range.high - range.low) * i / kSteps);
  return points;
}

// `range` without the ends over which a function has levelled off, as a sigmoid does.
Range varying_part(const Table& table, Range range, Range results) {
  constexpr double kLevel = 1e-4;
  const std::vector<double> points = points_over(range);
  const std::vector<double> values = table.function(points);
  const auto is_like = [&](double a, double b) {
    return std::abs(a - b) <= kLevel * (results.high - results.low);
  };
  size_t first = 0;
  size_t last = points.size() - 1;
  while (first < last && is_like(values[first + 1], values.front())) ++first;
  while (first < last && is_like(values[last - 1], values.back())) --last;
  // The last codes must lie past a step, however they are rounded.
  constexpr double kRoom = 1.02;
  const auto [low, high] = range_of(std::array{points[first], points[last]});
  return {std::max(kRoom * low, range.low), std::min(kRoom * high, range.high)};
}

// A family that only tables read needs no codes where those have all levelled off.
void drop_level_ends(const Network& network, Ranges& ranges) {
  std::vector<Range> needed(ranges.families.size());
  for (const Layer& layer : network.layers) {
    if (layer.moves() && !layer.as<Output>()) continue;
    const Range results = ranges.families[ranges.family_of[layer.output]];
    // An input keeps its range, so that bytes stay their own codes.
    for (const BufferId buffer : layer.as<Input>() ? std::vector{layer.output} : layer.inputs) {
      const size_t family = ranges.family_of[buffer];
      const Range whole = ranges.families[family];
      needed[family] =
          joined(needed[family],
                 layer.as<Table>() ? varying_part(*layer.as<Table>(), whole, results) : whole);
    }
  }
  ranges.families = needed;
}

// What a layer can give at most, so that no headroom goes where no value can.
Range limits_for(const Network& network, const Layer& layer, const std::vector<Range>& ranges) {
  if (const auto* input = layer.as<Input>();
      input && !is_float(network.inputs[input->port].dtype)) {
    const auto [lowest, highest] = limits_of(network.inputs[input->port].dtype);
    return {lowest, highest};
  }
  if (layer.as<Softmax>()) return {0, 1};
  if (const auto* table = layer.as<Table>()) {
    std::vector<double> points = points_over(ranges[layer.inputs[0]]);
    points.push_back(0);
    return range_of(table->function(points));
  }
  Range limits{-INFINITY, INFINITY};
  if (const auto* arithmetic = layer.as<Arithmetic>(); arithmetic && arithmetic->multiplies) {
    const Range a = ranges[layer.inputs[0]];
    const Range b = ranges[layer.inputs[1]];
    limits = range_of(std::array{a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  }
  return {std::max(limits.low, layer.low), std::min(limits.high, layer.high)};
}

// By buffer.
std::vector<Range> own_ranges(const Network& network, const analysis::Calibration& calibration,
                              const runtime::Links& links) {
  std::vector<Range> ranges;
  ranges.reserve(network.buffers.size());
  for (const Buffer& buffer : network.buffers) ranges.push_back(range_of(buffer.constant));
  const auto visit = [&](const Layer& layer) {
    Range& range = ranges[layer.output];
    if (layer.moves()) {
      for (const BufferId input : layer.inputs) range = joined(range, ranges[input]);
      return;
    }
    const analysis::Statistics& seen = calibration[network.buffers[layer.output].ranged_like];
    if (!seen.all_finite)
      fail("{}: it has NaN or infinity on the samples, which integers cannot hold", layer.origin);
    const auto* input = layer.as<Input>();
    // A carried input takes its headroom from its output.
    const bool is_carried =
        input && std::ranges::count(links, input->port, &runtime::Link::input) > 0;
    const auto reads_it = [&](const Layer& other) {
      return std::ranges::count(other.inputs, layer.output) > 0;
    };
    if (input && !is_carried && seen.peak() == 0 && std::ranges::any_of(network.layers, reads_it)) {
      fail(
          "{} is zero in every sample, so its range is unknown; give real values, or carry it if "
          "it is a state, or set it if it is constant",
          layer.origin);
    }
    const double headroom = is_carried ? 1 : seen.headroom();
    const Range limits = limits_for(network, layer, ranges);
    // Bytes keep their own codes.
    const bool is_exact = input && is_byte(network.inputs[input->port].dtype);
    range = is_exact ? limits
                     : Range{std::min(std::max(headroom * seen.low, limits.low), seen.low),
                             std::max(std::min(headroom * seen.high, limits.high), seen.high)};
  };
  // A state's range depends on what earlier rounds could write to it.
  for (int pass = 0; pass < (network.rounds.empty() ? 1 : 8); ++pass)
    std::ranges::for_each(network.layers, visit);
  return ranges;
}

std::vector<size_t> find_families(const Network& network, const runtime::Links& links) {
  DisjointSets sets(network.buffers.size());
  for (const Layer& layer : network.layers) {
    if (!layer.moves()) continue;
    for (const BufferId input : layer.inputs) sets.join(input, layer.output);
  }
  for (const runtime::Link& link : links)
    sets.join(network.buffer_of_input(link.input), network.buffer_of_output(link.output));
  std::map<size_t, size_t> numbers;
  std::vector<size_t> families(network.buffers.size());
  for (size_t id = 0; id < families.size(); ++id)
    families[id] = numbers.try_emplace(sets.root(id), numbers.size()).first->second;
  return families;
}

// The largest weight that each input channel meets, as a share of its row's largest.
std::vector<double> column_peaks(const Convolution& reader) {
  std::vector peaks(reader.input_channels, 0.0);
  const int64_t depth = reader.depth();
  for (int64_t row = 0; row < reader.channels; ++row) {
    const std::span weights = std::span(reader.weights).subspan(row * depth, depth);
    const auto [low, high] = range_of(weights);
    for (int64_t i = 0; high > low && i < depth; ++i) {
      double& peak = peaks[i % reader.input_channels];
      peak = std::max(peak, std::abs(weights[i]) / std::max(-low, high));
    }
  }
  return peaks;
}

// A quiet channel gets finer steps. A depthwise reader has a scale for each channel anyway, but a
// dense one pays with coarser weights, so there the two losses are balanced.
std::vector<double> channel_scales_of(const Network& network, const Layer& writer,
                                      const Ranges& ranges) {
  constexpr double kRoomAbovePeak = 2;
  // Fewer values say too little of a channel's peak.
  constexpr double kFewestSeen = 256;
  constexpr double kFinest = 1.0 / 16;
  const auto* source = writer.as<Convolution>();
  const auto [low, high] = ranges.families[ranges.family_of[writer.output]];
  const double side = low < 0 ? std::min(-low, high) : high;
  if (!source || side == 0) return {};
  std::vector scales(source->channels, kFinest);
  for (size_t i = 0; i < network.layers.size(); ++i) {
    if (std::ranges::count(network.layers[i].inputs, writer.output) == 0) continue;
    const auto* reader = network.layers[i].as<Convolution>();
    if (!ranges.layer_inputs[i] || reader->input_channels != source->channels ||
        ranges.layer_inputs[i]->channels.count < kFewestSeen)
      return {};
    const std::vector<double> columns =
        reader->is_depthwise ? std::vector<double>() : column_peaks(*reader);
    for (size_t c = 0; c < scales.size(); ++c) {
      const double share = ranges.layer_inputs[i]->channels.peaks[c] / side;
      const double balanced = columns.empty() ? 0 : std::sqrt(share / (columns[c] + 1e-9));
      scales[c] = std::min(std::max({scales[c], kRoomAbovePeak * share, balanced}), 1.0);
    }
  }
  return scales;
}

}  // namespace

Ranges find_ranges(const Network& network, const analysis::Calibration& calibration,
                   const LayerInputs& inputs, const runtime::Links& links) {
  Ranges ranges{.family_of = find_families(network, links)};
  const std::vector<Range> own = own_ranges(network, calibration, links);
  ranges.families.resize(std::ranges::max(ranges.family_of) + 1);
  for (BufferId id = 0; id < own.size(); ++id) {
    Range& range = ranges.families[ranges.family_of[id]];
    range = joined(range, own[id]);
  }
  drop_level_ends(network, ranges);
  for (const Layer& layer : network.layers) {
    const auto* convolution = layer.as<Convolution>();
    ranges.layer_inputs.push_back(convolution ? inputs.of(convolution->product) : nullptr);
  }
  ranges.channel_scales.resize(own.size());
  for (const Layer& layer : network.layers) {
    if (layer.as<Convolution>())
      ranges.channel_scales[layer.output] = channel_scales_of(network, layer, ranges);
  }
  return ranges;
}

}  // namespace narrowcast::integer
