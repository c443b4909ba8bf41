#include <cmath>

#include "base/errors.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/interpolation.h"

// RoiAlign and MaxRoiPool, which divide regions of an image into bins.
namespace narrowcast::reference {
namespace {

// Along one axis of one region, the taps of each bin.
using Bins = std::vector<Taps>;

struct Axis {
  double start;
  double end;
  int64_t pixels;
  int64_t bins;
};

// Adds the two taps of a linear sample. For `average`, taps on the same pixel are merged; for max
// pooling they stay separate.
void add_sample(double coordinate, int64_t pixels, double weight, bool average, Taps& taps) {
  const auto last = static_cast<double>(pixels - 1);
  if (coordinate < -1 || coordinate > last + 1) weight = 0;
  coordinate = std::clamp(coordinate, 0.0, last);
  const auto below = static_cast<int64_t>(coordinate);
  const double share = coordinate - static_cast<double>(below);
  for (const Tap tap :
       {Tap{below, weight * (1 - share)}, Tap{std::min(below + 1, pixels - 1), weight * share}}) {
    if (average && tap.weight == 0) continue;
    const std::span recent = std::span(taps).last(std::min<size_t>(taps.size(), 2));
    const auto same = std::ranges::find(recent, tap.pixel, &Tap::pixel);
    if (same != recent.end() && average) {
      same->weight += tap.weight;
    } else if (same == recent.end() || same->weight != tap.weight) {
      taps.push_back(tap);
    }
  }
}

Bins aligned_bins(const ir::Attributes& attributes, const Axis& axis) {
  constexpr double kMostSamples = 1 << 16;
  const bool centred =
      attributes.text("coordinate_transformation_mode", "half_pixel") == "half_pixel";
  const bool average = attributes.text("mode", "avg") == "avg";
  const float scale = attributes.real("spatial_scale", 1);
  const float shift = centred ? 0.5 : 0;
  const auto bin_size = [&]<class T>(T start, T end) {
    const T extent = ((end * scale) - shift) - ((start * scale) - shift);
    return (centred ? extent : std::max<T>(extent, 1)) / static_cast<T>(axis.bins);
  };
  const double size = bin_size(axis.start, axis.end);
  auto samples = static_cast<double>(attributes.integer("sampling_ratio", 0));
  // Counting the samples is index arithmetic, which runtimes do in fp32.
  if (samples <= 0) {
    samples = std::ceil(bin_size(static_cast<float>(axis.start), static_cast<float>(axis.end)));
  }
  if (!std::isfinite(size) || !(samples <= kMostSamples)) {
    fail("cannot sample a region from {} to {} at {} points a bin", axis.start, axis.end, samples);
  }
  Bins bins(axis.bins);
  double start = (axis.start * scale) - shift;
  for (Taps& taps : bins) {
    for (int i = 0; i < samples; ++i) {
      add_sample(start + ((i + 0.5) * size / samples), axis.pixels, average ? 1 / samples : 1,
                 average, taps);
    }
    start += size;
  }
  return bins;
}

// In fp32, as all of it is index arithmetic.
Bins rounded_bins(const ir::Attributes& attributes, const Axis& axis) {
  const float scale = attributes.real("spatial_scale", 1);
  const float start = std::round(static_cast<float>(axis.start) * scale);
  const float end = std::round(static_cast<float>(axis.end) * scale);
  if (!std::isfinite(end - start)) fail("cannot pool a region from {} to {}", axis.start, axis.end);
  const float size = std::max(end - start + 1, 1.0F) / static_cast<float>(axis.bins);
  const auto pixel = [&](double offset) {
    return static_cast<int64_t>(std::clamp(start + offset, 0.0, static_cast<double>(axis.pixels)));
  };
  Bins bins(axis.bins);
  for (int64_t bin = 0; bin < axis.bins; ++bin) {
    const int64_t last = pixel(std::ceil(static_cast<float>(bin + 1) * size));
    for (int64_t i = pixel(std::floor(static_cast<float>(bin) * size)); i < last; ++i) {
      bins[bin].push_back({i, 1});
    }
  }
  return bins;
}

class Regions {
 public:
  Regions(const Call& call, const Shape& result) : input_(call.input(0).shape()), result_(result) {
    if (result.contains(0) || input_.contains(0)) return;
    const bool aligns = call.node.op == Op::RoiAlign;
    const auto bins_of = aligns ? aligned_bins : rounded_bins;
    const std::vector<double> boxes = call.input(1).to_vector<double>();
    const std::vector<double> images = aligns ? call.input(2).to_vector<double>() : boxes;
    regions_.resize(result[0]);
    call.pool.run(result[0], 2000, [&](int64_t i, int) {
      // A MaxRoiPool's rows start with their image's number.
      const double image = images[aligns ? i : 5 * i];
      const double* box = &boxes[aligns ? 4 * i : (5 * i) + 1];
      if (!(image >= 0 && image < static_cast<double>(input_[0]))) {
        fail("batch index {} is out of range; expected 0 to {}", image, input_[0] - 1);
      }
      regions_[i] = {static_cast<int64_t>(image),
                     bins_of(call.attributes(), {box[1], box[3], input_[2], result[2]}),
                     bins_of(call.attributes(), {box[0], box[2], input_[3], result[3]})};
    });
  }

  std::span<const Tap> operator()(int64_t pixel, Taps& room) const {
    const int64_t row = pixel / result_[3];
    const Region& region = regions_[row / result_[2]];
    room[0] = {region.image, 1};
    size_t count = multiply_taps(room, 1, region.rows[row % result_[2]], input_[2]);
    count = multiply_taps(room, count, region.columns[pixel % result_[3]], input_[3]);
    return {room.data(), count};
  }

 private:
  struct Region {
    int64_t image;
    Bins rows;
    Bins columns;
  };

  Shape input_;
  Shape result_;
  std::vector<Region> regions_;
};

bool takes_largest(const Call& call) {
  return call.node.op == Op::MaxRoiPool || call.attributes().text("mode", "avg") == "max";
}

void pool_regions(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Regions regions(call, shape);
  call.outputs[0] =
      Interpolation{regions, takes_largest(call)}.apply(call.input(0), shape, call.pool);
}

Tensor regions_adjoint(const Call& call, size_t index, const Tensor& adjoint) {
  if (index > 0) return {};
  const Regions regions(call, adjoint.shape());
  return Interpolation{regions, takes_largest(call)}.adjoint(call.input(0), adjoint);
}

constexpr Entry kRegionKernels[] = {
    {Op::RoiAlign, pool_regions, regions_adjoint},
    {Op::MaxRoiPool, pool_regions, regions_adjoint},
};

}  // namespace

std::span<const Entry> region_kernels() { return kRegionKernels; }

}  // namespace narrowcast::reference
