#pragma once

#include <cmath>

#include "ops/resize.h"
#include "reference/interpolation.h"

namespace narrowcast::reference {

/// One axis of a Resize: for each output position, its taps. It has none where it is to be the
/// extrapolation value.
class Filter {
 public:
  Filter(const ir::Attributes& attributes, const ops::Sampling& sampling, int64_t length)
      : length_(length),
        is_cubic_(attributes.text("mode", "nearest") == "cubic"),
        excludes_outside_(attributes.flag("exclude_outside")),
        slope_(attributes.real("cubic_coeff_a", -0.75F)) {
    const bool is_nearest = attributes.text("mode", "nearest") == "nearest";
    starts_.reserve(sampling.length + 1);
    taps_.reserve(sampling.length * (is_nearest ? 1 : 2));
    const std::string_view mapping =
        attributes.text("coordinate_transformation_mode", "half_pixel");
    const std::string_view rounding = attributes.text("nearest_mode", "round_prefer_floor");
    const double narrowing = attributes.flag("antialias") ? std::min(sampling.scale, 1.0) : 1;
    for (int64_t i = 0; i < sampling.length; ++i) {
      if (const auto coordinate = ops::source_coordinate(mapping, sampling, length, i)) {
        is_nearest ? add_nearest(rounding, *coordinate) : add_mixture(*coordinate, narrowing);
      }
      starts_.push_back(taps_.size());
    }
  }

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const Tap> operator[](int64_t i) const {
    return std::span(taps_).subspan(starts_[i], starts_[i + 1] - starts_[i]);
  }

 private:
  int64_t inside(int64_t pixel) const { return std::clamp<int64_t>(pixel, 0, length_ - 1); }

  // Choosing a neighbour is index arithmetic, which runtimes do in fp32.
  void add_nearest(std::string_view rounding, double exact) {
    const double coordinate = static_cast<float>(exact);
    const double nearest = rounding == "floor"               ? std::floor(coordinate)
                           : rounding == "ceil"              ? std::ceil(coordinate)
                           : rounding == "round_prefer_ceil" ? std::floor(coordinate + 0.5)
                                                             : std::ceil(coordinate - 0.5);
    taps_.push_back({inside(static_cast<int64_t>(nearest)), 1});
  }

  // To antialias, the filter is stretched by 1 / `narrowing`.
  void add_mixture(double coordinate, double narrowing) {
    const double reach = (is_cubic_ ? 2 : 1) / narrowing;
    double total = 0;
    for (auto pixel = static_cast<int64_t>(std::floor(coordinate - reach)) + 1;
         static_cast<double>(pixel) < coordinate + reach; ++pixel) {
      const double distance = (static_cast<double>(pixel) - coordinate) * narrowing;
      const double weight = is_cubic_ ? cubic_weight(distance, slope_) : 1 - std::abs(distance);
      if (weight == 0 || (excludes_outside_ && pixel != inside(pixel))) continue;
      taps_.push_back({inside(pixel), weight});
      total += weight;
    }
    if (taps_.size() == starts_.back()) add_nearest("floor", coordinate);
    if (total == 0) return;
    for (Tap& tap : std::span(taps_).subspan(starts_.back())) tap.weight /= total;
  }

  int64_t length_;
  bool is_cubic_;
  bool excludes_outside_;
  double slope_;
  Taps taps_;
  std::vector<size_t> starts_{0};
};

}  // namespace narrowcast::reference
