#include "reference/sampling.h"

#include <cmath>

#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

double nearest(std::string_view mode, double coordinate) {
  if (mode == "floor") return std::floor(coordinate);
  if (mode == "ceil") return std::ceil(coordinate);
  return mode == "round_prefer_ceil" ? std::floor(coordinate + 0.5) : std::ceil(coordinate - 0.5);
}

}  // namespace

std::vector<int64_t> tap_sources(const ops::Window& w) {
  std::vector<int64_t> sources;
  if (w.output.contains(0)) return sources;
  const Dims strides = row_major_strides(w.input);
  Dims tap = Dims::filled(w.input.size(), 0);
  Dims position = tap;
  do {
    do {
      int64_t source = 0;
      for (int64_t axis = 0; axis < tap.size() && source != kPadding; ++axis) {
        const int64_t place =
            (position[axis] * w.strides[axis]) + (tap[axis] * w.dilations[axis]) - w.before[axis];
        source = place >= 0 && place < w.input[axis] ? source + (place * strides[axis]) : kPadding;
      }
      sources.push_back(source);
    } while (advance(position, w.output));
  } while (advance(tap, w.kernel));
  return sources;
}

std::vector<double> resize_coordinates(const ir::Attributes& attributes,
                                       const ops::Sampling& sampling, int64_t length) {
  const std::string_view mapping = attributes.text("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = attributes.text("nearest_mode", "round_prefer_floor");
  const bool linear = attributes.text("mode", "nearest") == "linear";
  std::vector<double> coordinates(sampling.length);
  for (int64_t i = 0; i < sampling.length; ++i) {
    double coordinate = ops::source_coordinate(mapping, sampling, length, i);
    // Choosing a neighbour is index arithmetic, which runtimes do in fp32.
    if (!linear) coordinate = nearest(rounding, static_cast<float>(coordinate));
    coordinates[i] = std::clamp(coordinate, 0.0, static_cast<double>(length - 1));
  }
  return coordinates;
}

}  // namespace narrowcast::reference
