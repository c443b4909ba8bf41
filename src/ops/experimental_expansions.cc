#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"

// The experimental operators that ONNX withdrew in opset 10, and that ONNX Runtime still runs.
namespace narrowcast::ops {
namespace {

void affine(Expansion& e) {
  e.result(e.input(0) * e.attributes().real("alpha", 1) + e.attributes().real("beta", 0));
}

void rescale(Expansion& e) { e.result(e.input(0) * e.attributes().real("scale", 1)); }

// alpha f(beta x).
template <Op Function>
void stretched(Expansion& e) {
  const Term inner = e.input(0) * e.attributes().real("beta", 1);
  e.result(inner.apply(Function) * e.attributes().real("alpha", 1));
}

void scale_image(Expansion& e) {
  const Term x = e.input(0).with_rank(4);
  const Term scaled = x * e.attributes().real("scale", 1);
  const auto* bias = e.attributes().find<std::vector<float>>("bias");
  if (!bias || bias->empty()) {
    e.result(scaled);
    return;
  }
  const int64_t channels =
      agreed_size(x.known_size(1), std::ssize(*bias), "the numbers of channels and of biases");
  const Tensor offsets = Tensor::of({channels, 1, 1}, *bias).contiguous(x.dtype());
  e.result(scaled + Term{x.builder, x.builder->constant(offsets)});
}

// The border is left, top, right and bottom. `scale` is the height and width that are kept.
void crop(Expansion& e) {
  const Dims border = e.attributes().dims("border", {});
  const Dims size = e.attributes().dims("scale", {});
  if (border.size() != 4 || (!size.empty() && size.size() != 2)) {
    fail("expected a border of 4 numbers, and a scale of 2 or none");
  }
  for (const int64_t length : border + size) {
    if (length < 0 || length > INT32_MAX) fail("a border or a scale cannot be {}", length);
  }
  Term x = e.input(0).with_rank(4);
  for (const int64_t axis : {2, 3}) {
    const int64_t before = border[3 - axis];
    const int64_t after = border[5 - axis];
    const int64_t needed = before + (size.empty() ? after : size[axis - 2]);
    if (x.known_size(axis) != kDynamic && x.known_size(axis) < needed) {
      fail("axis {} has {} elements, but the crop needs {}", axis, x.known_size(axis), needed);
    }
    x = x.slice(axis, before, !size.empty() ? needed : after > 0 ? -after : INT64_MAX);
  }
  e.result(x);
}

void slice_dynamically(Expansion& e) {
  e.result(e.input(0).apply(Op::Slice, {e.input(1), e.input(2), e.input(3)}));
}

void standardize(Expansion& e) {
  const Term x = e.input(0).with_rank(4);
  const ir::Ints axes =
      e.attributes().flag("across_channels") ? ir::Ints{0, 1, 2, 3} : ir::Ints{0, 2, 3};
  e.result(e.attributes().flag("normalize_variance", true)
               ? x.apply(Op::MeanVarianceNormalization, {}, {{"axes", axes}})
               : x - x.apply(Op::ReduceMean, {x.ints(axes)}));
}

constexpr Definition kExperimentalExpansions[] = {
    expanded(Op::OldAffine, affine),
    expanded(Op::OldCrop, crop, Role::kMovement),
    expanded(Op::OldDynamicSlice, slice_dynamically, Role::kMovement),
    expanded(Op::OldImageScaler, scale_image),
    expanded(Op::OldMeanVarianceNormalization, standardize),
    expanded(Op::OldParametricSoftplus, stretched<Op::Softplus>),
    expanded(Op::OldScale, rescale),
    expanded(Op::OldScaledTanh, stretched<Op::Tanh>),
};

}  // namespace

std::span<const Definition> experimental_expansions() { return kExperimentalExpansions; }

}  // namespace narrowcast::ops
