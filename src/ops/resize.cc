#include "ops/resize.h"

#include "base/errors.h"
#include "ops/registry.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

constexpr size_t kScales = 2;
constexpr size_t kSizes = 3;

// Fails unless the attribute is absent or one of `supported`, whose first entry is its default.
void require(const Query& q, std::string_view name,
             std::initializer_list<std::string_view> supported) {
  const std::string_view value = q.attributes().text(name, *supported.begin());
  if (std::ranges::find(supported, value) == supported.end()) {
    fail("{} {} is not supported", name, in_quotes(value));
  }
}

size_t target_operand(const Query& q) {
  return q.has(kSizes) && q.size(kSizes) != 0 ? kSizes : kScales;
}

ir::Type resize(const Query& q, size_t) {
  require(q, "mode", {"nearest", "linear"});
  require(q, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  require(q, "keep_aspect_ratio_policy", {"stretch"});
  require(q, "coordinate_transformation_mode",
          {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"});
  if (q.attributes().flag("antialias")) fail("antialias is not supported");
  if (!q.has(target_operand(q))) fail("expected scales or sizes");
  if (!q.shape(0)) return {q.dtype(0)};
  Shape shape = *q.shape(0);
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    const bool known = q.data(target_operand(q)) && shape[axis] != kDynamic;
    shape[axis] = known ? sampling(q, axis).length : kDynamic;
  }
  return {q.dtype(0), shape};
}

constexpr Definition kRules[] = {core(Op::Resize, resize)};

}  // namespace

Sampling sampling(const Query& query, int64_t axis) {
  const Shape& shape = *query.shape(0);
  const Dims axes =
      resolve_axes(query.attributes().dims("axes", Dims::range(0, shape.size())), shape.size());
  const size_t operand = target_operand(query);
  agreed_size(query.size(operand), axes.size(), "the numbers of scales or sizes and of axes");
  if (!axes.contains(axis)) return {shape[axis], 1};
  const Tensor entries = reshaped(*query.data(operand), {axes.size()});
  const auto entry =
      scalar_of<double>(selected(entries, 0, std::ranges::find(axes, axis) - axes.begin()));
  const auto input = static_cast<double>(shape[axis]);
  // Scales are fp32, and so is their product with a size: 10 * 0.7f is 7.
  const double length = operand == kSizes ? entry : static_cast<float>(input * entry);
  if (!(length >= 0 && length < 0x1p48) || (input == 0 && length > 0)) {
    fail("cannot resize an axis of {} to {}", input, length);
  }
  return {static_cast<int64_t>(length), operand == kSizes ? entry / input : entry};
}

double source_coordinate(std::string_view mode, const Sampling& sampling, int64_t input_length,
                         int64_t index) {
  const auto position = static_cast<double>(index);
  if (mode == "asymmetric") return position / sampling.scale;
  if (sampling.length == 1 && mode != "half_pixel") return 0;
  if (mode == "align_corners") {
    return position * static_cast<double>(input_length - 1) /
           static_cast<double>(sampling.length - 1);
  }
  return ((position + 0.5) / sampling.scale) - 0.5;
}

std::span<const Definition> resize_rules() { return kRules; }

}  // namespace narrowcast::ops
