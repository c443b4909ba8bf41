#include "ops/image.h"

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

Type grid_sample(const Query& q, size_t) {
  choice(q.attributes(), "mode", {"linear", "nearest", "cubic"});
  choice(q.attributes(), "padding_mode", {"zeros", "border", "reflection"});
  const Shape* ranked = q.shape(0) ? q.shape(0) : q.shape(1);
  if (!ranked) return {q.dtype(0)};
  const int64_t axes = ranked->size() - 2;
  if (axes < 1) fail("expected at least 3 dimensions, but got {}", to_string(*ranked));
  const Shape x = fitted_shape(q, 0, Shape::filled(axes + 2, kDynamic), "the input");
  const Shape grid =
      fitted_shape(q, 1, Shape{x[0]} + Shape::filled(axes, kDynamic) + Shape{axes}, "the grid");
  return {q.dtype(0), Shape{grid[0], x[1]} + grid.slice(1, axes + 1)};
}

// Bounds the tables of taps that the kernels make.
int64_t bounded_count(int64_t count, std::string_view what) {
  constexpr int64_t kMost = 1024;
  if (count < 1 || count > kMost) fail("{} is {}; expected 1 to {}", what, count, kMost);
  return count;
}

int64_t channels_of_image(const Query& q) {
  return fitted_shape(q, 0, Shape::filled(4, kDynamic), "the input")[1];
}

Type roi_align(const Query& q, size_t) {
  const ir::Attributes& attributes = q.attributes();
  choice(attributes, "mode", {"avg", "max"});
  choice(attributes, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const auto count = [&](std::string_view name) {
    return bounded_count(attributes.integer(name, 1), name);
  };
  if (attributes.integer("sampling_ratio", 0) > 0) count("sampling_ratio");
  const Shape regions = fitted_shape(q, 1, {kDynamic, 4}, "the regions");
  return {q.dtype(0), Shape{fitted_shape(q, 2, {regions[0]}, "the batch indices")[0],
                            channels_of_image(q), count("output_height"), count("output_width")}};
}

Type max_roi_pool(const Query& q, size_t) {
  const Dims pooled = q.attributes().dims("pooled_shape", {});
  if (pooled.size() != 2) fail("pooled_shape has {} sizes; expected 2", pooled.size());
  for (const int64_t size : pooled) bounded_count(size, "a size in pooled_shape");
  const Shape regions = fitted_shape(q, 1, {kDynamic, 5}, "the regions");
  return {q.dtype(0), Shape{regions[0], channels_of_image(q)} + pooled};
}

Type col2im(const Query& q, size_t) {
  const int64_t axes = fitted_shape(q, 1, {kDynamic}, "image_shape")[0];
  if (axes == kDynamic) return {q.dtype(0)};
  if (!q.data(1) || !q.data(2)) return {q.dtype(0), Shape::filled(axes + 2, kDynamic)};
  const Window w = col2im_window(q);
  const Shape x = fitted_shape(q, 0, {kDynamic, kDynamic, w.output.elements()}, "the input");
  const int64_t taps = w.kernel.elements();
  if (x[1] != kDynamic && x[1] % taps != 0) {
    fail("{} channels cannot be divided into blocks of {}", x[1], to_string(w.kernel));
  }
  return {q.dtype(0), Shape{x[0], x[1] == kDynamic ? kDynamic : x[1] / taps} + w.input};
}

constexpr Definition kImageRules[] = {
    core(Op::GridSample, grid_sample),
    core(Op::RoiAlign, roi_align),
    core(Op::MaxRoiPool, max_roi_pool),
    core(Op::Col2Im, col2im),
};

}  // namespace

Window col2im_window(const Query& query) {
  const Dims image = query.dims(1).value_or(Dims{});
  if (image.empty() || std::ranges::min(image) < 0 || std::ranges::max(image) > INT32_MAX) {
    fail("image_shape must hold a size for each spatial axis");
  }
  return window(query.attributes(), image, query.dims(2).value_or(Dims{}));
}

std::span<const Definition> image_rules() { return kImageRules; }

}  // namespace narrowcast::ops
