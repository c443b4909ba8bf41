#include "ops/tosa/terms.h"

namespace narrowcast::ops::tosa {
namespace {

// The type in which a product is summed.
DType sum_type(const Expansion& e) {
  const DType to = result_type(e);
  return is_float(to) || is_proven(e) ? to : DType::kI64;
}

Term checked_sums(const Expansion& e, Term sums) {
  if (is_float(sums.dtype())) return sums;
  return require_fit(e, sums, result_type(e) == DType::kI32 ? 32 : 48, "the sum {}", {sums});
}

void finish_with_bias(Expansion& e, Term sums) {
  const Term biased = checked_sums(e, sums) + e.input(2).cast(sums.dtype());
  e.result(checked_sums(e, biased).cast(result_type(e)));
}

void convolve(Expansion& e) {
  const Term x = centred(e, 0, 3, sum_type(e));
  Term weights = centred(e, 1, 4, sum_type(e));
  ir::Attributes attributes = onnx_window(e.attributes());
  if (e.node().op == Op::TosaDEPTHWISE_CONV2D) {
    const Shape shape = shape_of(weights);
    attributes.set("group", shape[2]);
    weights =
        weights.reshaped({shape[0], shape[1], shape[2] * shape[3], 1}).transposed({2, 3, 0, 1});
  } else {
    weights = channels_first(weights);
  }
  if (!is_float(x.dtype())) {
    return finish_with_bias(
        e, channels_last(channels_first(x).apply(Op::Conv, {weights}, attributes)));
  }
  const Term bias = e.input(2).cast(x.dtype());
  const int64_t filters = shape_of(weights)[0];
  const Term each =
      shape_of(bias)[0] == filters ? bias : bias.apply(Op::Expand, {x.ints({filters})});
  e.result(channels_last(channels_first(x).apply(Op::Conv, {weights, each}, attributes)));
}

void convolve_transposed(Expansion& e) {
  const Term x = channels_first(centred(e, 0, 3, sum_type(e)));
  const Term weights = centred(e, 1, 4, sum_type(e)).transposed({3, 0, 1, 2});
  const ir::Ints& strides = *e.attributes().find<ir::Ints>("stride");
  const Term whole = channels_last(x.apply(Op::ConvTranspose, {weights}, {{"strides", strides}}));
  const Dims pad = e.attributes().dims("out_pad", {});
  // Pad before cropping, as a crop may be larger than the unpadded result.
  Term sums = whole;
  for (const int64_t sign : {1, -1}) {
    const auto part = [&](int64_t i) { return pad[i] * sign > 0 ? pad[i] : 0; };
    if (part(0) + part(1) + part(2) + part(3) == 0) continue;
    sums = sums.apply(Op::Pad, {x.ints({0, part(0), part(2), 0, 0, part(1), part(3), 0})});
  }
  finish_with_bias(e, sums);
}

// The weights are [height, width, channels, multiplier] for a depthwise convolution, and otherwise
// [filters, taps..., channels].
template <Op Kind>
double multiply_adds(const Shape& image, const Shape& weights, const Shape& result) {
  const auto count = [](const Shape& sizes) { return static_cast<double>(sizes.elements()); };
  if (Kind == Op::TosaTRANSPOSE_CONV2D) return count(image) * count(weights.slice(0, 3));
  return count(result) *
         count(Kind == Op::TosaDEPTHWISE_CONV2D ? weights.slice(0, 2) : weights.from(1));
}

template <Op Kind>
constexpr Definition convolution(void (*expand)(Expansion&)) {
  return {
      .op = Kind, .expand = expand, .role = Role::kProduct, .multiply_adds = multiply_adds<Kind>};
}

void multiply_matrices(Expansion& e) {
  const Term a = centred(e, 0, 2, sum_type(e));
  const Term b = centred(e, 1, 3, sum_type(e));
  // The fast kernels pack a constant matrix once, if it has no batch axis.
  const Term sums = a.apply(Op::MatMul, {shape_of(b)[0] == 1 ? b.squeezed({0}) : b});
  e.result(checked_sums(e, sums).cast(result_type(e)));
}

Term transformed(Term signal, int64_t axis, bool onesided = false) {
  return signal.apply(Op::DFT, {Term{}, number(signal, axis)}, {{"onesided", onesided ? 1 : 0}});
}

Term part_of(Term complex, int64_t part) { return complex.slice(3, part, part + 1).squeezed({3}); }

// With the real and the imaginary parts swapped, the transform is its own unscaled inverse.
void fourier(Expansion& e) {
  const size_t first = e.attributes().flag("inverse") ? 1 : 0;
  const Term signal =
      concat({e.input(first).unsqueezed({3}), e.input(1 - first).unsqueezed({3})}, 3);
  const Term spectrum = transformed(transformed(signal, 2), 1);
  e.result(part_of(spectrum, static_cast<int64_t>(first)));
  e.result(part_of(spectrum, static_cast<int64_t>(1 - first)));
}

void real_fourier(Expansion& e) {
  const Term x = e.input(0);
  const Term spectrum = transformed(transformed(x.unsqueezed({3}), 2, true), 1);
  // Where both frequencies are zero or the highest, the imaginary part is zero whatever the input.
  const auto is_real = [&](int64_t axis) {
    const Term frequencies = numbers(x, shape_of(spectrum)[axis]);
    return equals((frequencies * 2).apply(Op::Mod, {x.ints({shape_of(x)[axis]})}), 0);
  };
  e.result(part_of(spectrum, 0));
  e.result(where(both(is_real(1).unsqueezed({1}), is_real(2)), x.scalar(0), part_of(spectrum, 1)));
}

constexpr Definition kProductExpansions[] = {
    convolution<Op::TosaCONV2D>(convolve),
    convolution<Op::TosaCONV3D>(convolve),
    convolution<Op::TosaDEPTHWISE_CONV2D>(convolve),
    convolution<Op::TosaTRANSPOSE_CONV2D>(convolve_transposed),
    expanded(Op::TosaMATMUL, multiply_matrices, Role::kProduct),
    expanded(Op::TosaFFT2D, fourier),
    expanded(Op::TosaRFFT2D, real_fourier),
};

}  // namespace

std::span<const Definition> product_expansions() { return kProductExpansions; }

}  // namespace narrowcast::ops::tosa
