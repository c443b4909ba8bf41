#include "ops/signal.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "ops/shaping.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

void check_parts(int64_t parts) {
  if (parts != 1 && parts != 2 && parts != kDynamic) {
    fail("the last axis has {} elements; expected 1 for real numbers or 2 for complex ones", parts);
  }
}

int64_t bins(int64_t length, bool one_sided) {
  return one_sided && length != kDynamic ? (length / 2) + 1 : length;
}

Type dft(const Query& q, size_t) {
  if (!q.shape(0)) return {q.dtype(0)};
  Shape shape = *q.shape(0);
  if (shape.size() < 2) fail("expected at least 2 dimensions, but got {}", to_string(shape));
  check_parts(shape.back());
  const bool one_sided = q.attributes().flag("onesided");
  const bool to_real = one_sided && q.attributes().flag("inverse");
  if (q.has(2) && !q.data(2)) {
    shape = Shape::filled(shape.size(), kDynamic);
  } else {
    shape[dft_axis(q)] = bins(transform_length(q), one_sided && !to_real);
  }
  shape.back() = to_real ? 1 : 2;
  return {q.dtype(0), shape};
}

// PyTorch's exporters leave out the last axis of a real signal.
Type stft(const Query& q, size_t) {
  const bool is_matrix = q.shape(0) && q.shape(0)->size() == 2;
  const Shape signal = fitted_shape(q, 0, Shape::filled(is_matrix ? 2 : 3, kDynamic), "the signal");
  if (!is_matrix) check_parts(signal[2]);
  const int64_t step = size_operand(q, 1, 1, "frame_step");
  const int64_t length = transform_length(q);
  int64_t frames = kDynamic;
  if (!Shape{signal[1], step, length}.contains(kDynamic)) {
    if (length > signal[1]) fail("a frame of {} does not fit a signal of {}", length, signal[1]);
    frames = ((signal[1] - length) / step) + 1;
  }
  return {q.dtype(0),
          Shape{signal[0], frames, bins(length, q.attributes().flag("onesided", true)), 2}};
}

Term as_declared(const Expansion& e, Term result) {
  return result.cast(e.attributes().dtype("output_datatype", DType::kF32));
}

// a - b cos(t) + c cos(2t), over one period of t.
void cosine_window(Expansion& e, double a, double b, double c) {
  const Term size = as_scalar(e.input(0).cast(DType::kF64));
  const Term period = e.attributes().flag("periodic", true) ? size : size + -1;
  const Term angles = count_up_to(size) * (2 * std::numbers::pi) / period;
  e.result(as_declared(e, angles.apply(Op::Cos) * -b + (angles * 2).apply(Op::Cos) * c + a));
}

void hann_window(Expansion& e) { cosine_window(e, 0.5, 0.5, 0); }
void hamming_window(Expansion& e) {
  const auto* alpha = e.attributes().find<float>("alpha");
  const auto* beta = e.attributes().find<float>("beta");
  cosine_window(e, alpha ? *alpha : 25.0 / 46, beta ? *beta : 21.0 / 46, 0);
}
void blackman_window(Expansion& e) { cosine_window(e, 0.42, 0.5, 0.08); }

// Triangles whose corners are evenly spaced in log(1 + f / 700), and then moved down to a bin.
void mel_weight_matrix(Expansion& e) {
  const auto operand = [&](size_t index) { return as_scalar(e.input(index).cast(DType::kF64)); };
  const auto mel = [](Term hertz) { return (hertz / hertz.scalar(700) + 1).apply(Op::Log); };
  const Term points = operand(0) + 2;
  const Term length = operand(1);
  const Term lowest = mel(operand(3));
  const Term mels = count_up_to(points) * ((mel(operand(4)) - lowest) / points) + lowest;
  const Term hertz = (mels.apply(Op::Exp) + -1) * 700;
  const Term corners = (hertz * (length + 1) / operand(2)).apply(Op::Floor);
  const Term left = corners.slice(0, 0, -2);
  const Term peak = corners.slice(0, 1, -1);
  const Term right = corners.slice(0, 2, INT64_MAX);
  const Term bin = count_up_to((length * 0.5).apply(Op::Floor) + 1).unsqueezed({1});
  const Term side = where(bin.apply(Op::Less, {peak}), (bin - left) / (peak - left),
                          (right - bin) / (right - peak));
  e.result(
      as_declared(e, where(bin.apply(Op::Equal, {peak}), bin.scalar(1), max(side, bin.scalar(0)))));
}

constexpr Definition kSignalOperators[] = {
    core(Op::DFT, dft),
    core(Op::STFT, stft),
    expanded(Op::HannWindow, hann_window),
    expanded(Op::HammingWindow, hamming_window),
    expanded(Op::BlackmanWindow, blackman_window),
    expanded(Op::MelWeightMatrix, mel_weight_matrix),
};

}  // namespace

int64_t dft_axis(const Query& query) {
  const int64_t rank = query.shape(0)->size();
  const int64_t axis = resolve_axis(query.has(2) ? scalar_of<int64_t>(*query.data(2)) : -2, rank);
  if (axis == rank - 1)
    fail("the last axis holds the parts of a number, and cannot be transformed");
  return axis;
}

int64_t transform_length(const Query& query) {
  int64_t length = 0;
  if (query.node().op == Op::STFT) {
    length = fitted_shape(query, 2, {size_operand(query, 3, 1, "frame_length")}, "the window")[0];
    if (!query.has(2) && !query.has(3) && query.shape(0)) length = (*query.shape(0))[1];
  } else if (query.has(1)) {
    length = size_operand(query, 1, 1, "dft_length");
  } else {
    length = (*query.shape(0))[dft_axis(query)];
    if (length > 0 && query.attributes().flag("onesided") && query.attributes().flag("inverse")) {
      length = 2 * (length - 1);
    }
  }
  if (length == 0) fail("a transform needs at least one point");
  return length;
}

std::span<const Definition> signal_operators() { return kSignalOperators; }

}  // namespace narrowcast::ops
