#include "base/errors.h"
#include "ops/checks.h"
#include "ops/general_reduction.h"
#include "ops/product.h"
#include "ops/registry.h"
#include "ops/shaping.h"
#include "ops/window.h"

namespace narrowcast::ops {
namespace {

Term list(Term any, const Dims& values) { return any.ints({values.begin(), values.end()}); }

// The sizes of a 4-D image's axes, and the side of a block.
std::array<Term, 5> sizes_and_block(const Expansion& e) {
  const Term x = e.input(0).with_rank(4);
  return {x.size_along(0), x.size_along(1), x.size_along(2), x.size_along(3),
          x.ints({count_attribute(e.attributes(), "blocksize", 0)})};
}

void depth_to_space(Expansion& e) {
  const auto [n, depth, h, w, block] = sizes_and_block(e);
  const Term c = depth / (block * block);
  const Term blocks =
      choice(e.attributes(), "mode", {"DCR", "CRD"}) == "DCR"
          ? with_sizes(e.input(0), {n, block, block, c, h, w}).transposed({0, 3, 4, 1, 5, 2})
          : with_sizes(e.input(0), {n, c, block, block, h, w}).transposed({0, 1, 4, 2, 5, 3});
  e.result(with_sizes(blocks, {n, c, h * block, w * block}));
}

void space_to_depth(Expansion& e) {
  const auto [n, c, height, width, block] = sizes_and_block(e);
  const Term h = height / block;
  const Term w = width / block;
  const Term blocks = with_sizes(e.input(0), {n, c, h, block, w, block});
  const ir::Ints order = choice(e.attributes(), "mode", {"DCR", "CRD"}) == "DCR"
                             ? ir::Ints{0, 3, 5, 1, 2, 4}
                             : ir::Ints{0, 1, 3, 5, 2, 4};
  e.result(with_sizes(blocks.transposed(order), {n, c * block * block, h, w}));
}

// Negative pads crop, and integer division rounds towards zero as both cases need.
void center_crop_pad(Expansion& e) {
  const Term x = e.input(0);
  const auto* given = e.attributes().find<ir::Ints>("axes");
  const Term axes = given ? x.ints(*given) : Term{};
  const Term sizes = axes ? sizes_of(x).apply(Op::Gather, {axes}) : sizes_of(x);
  const Term growth = with_sizes(e.input(1).cast(DType::kI64), {sizes_of(sizes)}) - sizes;
  const Term before = growth / growth.scalar(2);
  e.result(x.apply(Op::Pad, {concat({before, growth - before}, 0), Term{}, axes}));
}

// The attributes of a pool, checked, for an input of any size.
Window window_of(const Expansion& e) {
  const Shape any = Shape::filled(e.attributes().dims("kernel_shape", {}).size() + 2, kDynamic);
  fitted_shape({e.node(), e.builder().module()}, 0, any, "the input");
  return pool_window(e.attributes(), any);
}

void lp_pool(Expansion& e) {
  const Window w = window_of(e);
  ir::Attributes attributes = e.attributes();
  attributes.set("count_include_pad", 1);
  if (attributes.flag("ceil_mode") && !attributes.text("auto_pad", "").starts_with("SAME")) {
    // Turn ceil_mode into padding, so that windows which overhang the end are also divided by their
    // full size.
    Dims after = w.after;
    for (int64_t axis = 0; axis < after.size(); ++axis) {
      const int64_t reach = (w.kernel[axis] - 1) * w.dilations[axis];
      after[axis] = std::min(after[axis] + w.strides[axis] - 1, reach);
    }
    const Dims pads = w.before + after;
    attributes.set("pads", ir::Ints(pads.begin(), pads.end()));
    attributes.erase("ceil_mode");
  }
  const auto p = static_cast<double>(count_attribute(attributes, "p", 2));
  const Term x = e.input(0);
  const Term sums = lp_power(x, p).apply(Op::AveragePool, {}, attributes) *
                    static_cast<double>(w.kernel.elements());
  e.result(lp_root(sums, p));
}

void max_unpool(Expansion& e) {
  const Window w = window_of(e);
  const Term x = e.input(0);
  const Term spatial = (sizes_of(x, 2) + -1) * list(x, w.strides) + list(x, w.kernel) -
                       list(x, w.before) - list(x, w.after);
  const Term shape = e.input(2) ? e.input(2) : concat({sizes_of(x, 0, 2), spatial}, 0);
  const Term count = product_of(sizes_of(x));
  const Term zeros = x.scalar(0).apply(Op::Expand, {shape});
  const Term flat =
      with_sizes(zeros, {product_of(shape)})
          .apply(Op::ScatterElements, {with_sizes(e.input(1), {count}), with_sizes(x, {count})});
  e.result(with_sizes(flat, {shape}));
}

void affine_grid(Expansion& e) {
  const Query query(e.node(), e.builder().module());
  const int64_t length = fitted_shape(query, 1, {kDynamic}, "size")[0];
  const Shape matrices = fitted_shape(query, 0, Shape::filled(3, kDynamic), "theta");
  const int64_t axes = length == kDynamic ? matrices[1] : length - 2;
  if (axes != 2 && axes != 3) fail("size must be known to have 4 or 5 elements");
  fitted_shape(query, 0, {kDynamic, axes, axes + 1}, "theta");
  const Term theta = e.input(0);
  const ir::Ints spatial = axes == 2 ? ir::Ints{1, 2} : ir::Ints{1, 2, 3};
  const auto column = [&](int64_t index) {
    const Term at = as_scalar(theta.ints({index}));
    return theta.apply(Op::Gather, {at}, {{"axis", 2}}).unsqueezed(spatial);
  };
  Term grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Term size = e.input(1).slice(0, axis + 2, axis + 3);
    const Term span = e.attributes().flag("align_corners") ? max(size + -1, size.scalar(1)) : size;
    const Term centred = (count_up_to(size) * 2 + 1 - size).cast(theta.dtype());
    const Term coordinates = along(centred / span.cast(theta.dtype()), axis - axes - 1, grid);
    grid = grid + coordinates * column(axes - 1 - axis);
  }
  e.result(grid);
}

// Where each tap of a DeformConv reads, as a GridSample's grid whose first spatial axis also
// counts the taps.
Term deformed_grid(const Expansion& e, const Window& w, Term images) {
  const Term x = e.input(0);
  const Term kernel = sizes_of(e.input(1), 2);
  const Term output = sizes_of(e.input(2), 2);
  const int64_t axes = w.input.size();
  const Term taps = product_of(kernel);
  const Term offsets = with_sizes(e.input(2), {images, taps, x.ints({axes}), output});
  std::vector<Term> coordinates;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const Term offset = offsets.slice(2, axis, axis + 1);
    const Term tap = (count_up_to(taps) / product_of(kernel.slice(0, axis + 1, axes)))
                         .apply(Op::Mod, {kernel.slice(0, axis, axis + 1)});
    const Term start = count_up_to(output.slice(0, axis, axis + 1)) * x.ints({w.strides[axis]});
    const Term place = along(tap * x.ints({w.dilations[axis]}), 1, offset) +
                       along(start - x.ints({w.before[axis]}), axis + 3, offset);
    const Term size = x.size_along(axis + 2);
    const Term centred = (place * 2 + 1 - size).cast(x.dtype()) + offset * 2;
    coordinates.push_back((centred / size.cast(x.dtype())).unsqueezed({-1}));
  }
  return with_sizes(concat(coordinates, -1), {images, taps * output.slice(0, 0, 1),
                                              output.slice(0, 1, axes), x.ints({axes})});
}

// Samples every tap, which leaves a convolution of 1 x 1.
void deform_conv(Expansion& e) {
  const Query query(e.node(), e.builder().module());
  const Term x = e.input(0);
  const Term weights = e.input(1);
  const int64_t rank = weights.rank().value_or(x.rank().value_or(e.input(2).rank().value_or(4)));
  const Shape any = Shape::filled(rank, kDynamic);
  Shape offsets = conv_shape(e.attributes(), fitted_shape(query, 0, any, "the input"),
                             fitted_shape(query, 1, any, "the weights"));
  offsets[1] = kDynamic;
  fitted_shape(query, 2, offsets, "the offsets");
  const Window w = window(e.attributes(), any.from(2), Dims::filled(rank - 2, 1));

  const Term groups = x.ints({count_attribute(e.attributes(), "offset_group", 1)});
  const Term images = x.size_along(0) * groups;
  const Term channels = x.size_along(1) / groups;
  const Term taps = product_of(sizes_of(weights, 2));
  const Term output = sizes_of(e.input(2), 2);
  const Term sampled = with_sizes(x, {images, channels, sizes_of(x, 2)})
                           .apply(Op::GridSample, {deformed_grid(e, w, images)});
  Term patches = with_sizes(sampled, {images, channels, taps, output});
  if (e.input(4)) patches = patches * with_sizes(e.input(4), {images, x.ints({1}), taps, output});
  const Term filters = with_sizes(weights, {weights.size_along(0), weights.size_along(1) * taps,
                                            x.ints(ir::Ints(rank - 2, 1))});
  e.result(
      with_sizes(patches, {x.size_along(0), x.size_along(1) * taps, output})
          .apply(Op::Conv, {filters, e.input(3)}, {{"group", e.attributes().integer("group", 1)}}));
}

constexpr Definition kImageExpansions[] = {
    expanded(Op::DepthToSpace, depth_to_space, Role::kMovement),
    expanded(Op::SpaceToDepth, space_to_depth, Role::kMovement),
    expanded(Op::CenterCropPad, center_crop_pad, Role::kMovement),
    expanded(Op::LpPool, lp_pool),
    expanded(Op::MaxUnpool, max_unpool, Role::kMovement),
    expanded(Op::AffineGrid, affine_grid),
    expanded(Op::DeformConv, deform_conv, Role::kProduct),
};

}  // namespace

std::span<const Definition> image_expansions() { return kImageExpansions; }

}  // namespace narrowcast::ops
