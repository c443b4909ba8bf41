#include "ops/resize.h"

#include <cmath>

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

constexpr size_t kRegion = 1;
constexpr size_t kScales = 2;
constexpr size_t kSizes = 3;

size_t target_operand(const Query& q) {
  return q.has(kSizes) && q.size(kSizes) != 0 ? kSizes : kScales;
}

Dims resized_axes(const Query& q) {
  const int64_t rank = q.shape(0)->size();
  return resolve_axes(q.attributes().dims("axes", Dims::range(0, rank)), rank);
}

std::string_view aspect_policy(const Query& q) {
  return choice(q.attributes(), "keep_aspect_ratio_policy",
                {"stretch", "not_larger", "not_smaller"});
}

bool crops(const Query& q) {
  return choice(q.attributes(), "coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}) ==
         "tf_crop_and_resize";
}

double entry_of(const Tensor& vector, int64_t index) {
  return scalar_of<double>(selected(reshaped(vector, {vector.size()}), 0, index));
}

// The one scale for all axes that fits them within their sizes, or around them.
double common_scale(const Query& q, const Dims& axes) {
  std::vector<double> scales;
  for (const int64_t axis : axes) {
    const double size = entry_of(*q.data(kSizes), std::ssize(scales));
    scales.push_back(size / static_cast<double>((*q.shape(0))[axis]));
  }
  return aspect_policy(q) == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
}

ir::Type resize(const Query& q, size_t) {
  choice(q.attributes(), "mode", {"nearest", "linear", "cubic"});
  choice(q.attributes(), "nearest_mode",
         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const bool stretches = aspect_policy(q) == "stretch";
  if (crops(q) && !q.has(kRegion)) fail("tf_crop_and_resize needs a region");
  if (!q.has(target_operand(q))) fail("expected scales or sizes");
  if (!q.shape(0)) return {q.dtype(0)};
  Shape shape = *q.shape(0);
  const Dims axes = resized_axes(q);
  const bool known = q.data(target_operand(q)) && (!crops(q) || q.data(kRegion)) &&
                     (stretches || !permuted(shape, axes).contains(kDynamic));
  for (const int64_t axis : axes) {
    shape[axis] = known && shape[axis] != kDynamic ? sampling(q, axis).length : kDynamic;
  }
  return {q.dtype(0), shape};
}

constexpr Definition kResizeRules[] = {core(Op::Resize, resize)};

}  // namespace

Sampling sampling(const Query& query, int64_t axis) {
  const Shape& shape = *query.shape(0);
  const Dims axes = resized_axes(query);
  const size_t operand = target_operand(query);
  agreed_size(query.size(operand), axes.size(), "the numbers of scales or sizes and of axes");
  if (!axes.contains(axis)) return {shape[axis], 1};
  const int64_t index = std::ranges::find(axes, axis) - axes.begin();
  const auto input = static_cast<double>(shape[axis]);
  double scale = entry_of(*query.data(operand), index);
  // Scales are fp32, and so is their product with a size: 10 * 0.7f is 7.
  double length = static_cast<float>(input * scale);
  if (operand == kSizes && aspect_policy(query) == "stretch") {
    length = std::exchange(scale, scale / input);
  } else if (operand == kSizes) {
    scale = common_scale(query, axes);
    length = std::round(input * scale);
  }
  if (!(length >= 0 && length < 0x1p48) || (input == 0 && length > 0)) {
    fail("cannot resize an axis of {} to {}", input, length);
  }
  if (!crops(query)) return {static_cast<int64_t>(length), scale};
  const Tensor& region = *query.data(kRegion);
  agreed_size(region.size(), 2 * axes.size(), "the region's length and twice the number of axes");
  return {static_cast<int64_t>(length), scale, entry_of(region, index),
          entry_of(region, index + axes.size())};
}

std::optional<double> source_coordinate(std::string_view mode, const Sampling& sampling,
                                        int64_t input_length, int64_t index) {
  const auto position = static_cast<double>(index);
  const auto length = static_cast<double>(sampling.length);
  const auto last = static_cast<double>(input_length - 1);
  const double from_centres = ((position + 0.5) / sampling.scale) - 0.5;
  if (mode == "half_pixel") return from_centres;
  if (mode == "asymmetric") return position / sampling.scale;
  if (mode == "pytorch_half_pixel") return length > 1 ? from_centres : 0;
  if (mode == "align_corners") return length > 1 ? position * last / (length - 1) : 0;
  if (mode == "tf_half_pixel_for_nn") return (position + 0.5) / sampling.scale;
  if (mode == "half_pixel_symmetric") {
    return from_centres + ((last + 1 - (length / sampling.scale)) / 2);
  }
  const double share = length > 1 ? position / (length - 1) : 0.5;
  const double coordinate = std::lerp(sampling.start, sampling.end, share) * last;
  if (coordinate >= 0 && coordinate <= last) return coordinate;
  return std::nullopt;
}

std::span<const Definition> resize_rules() { return kResizeRules; }

}  // namespace narrowcast::ops
