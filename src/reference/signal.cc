#include "reference/signal.h"

#include "ops/registry.h"
#include "ops/signal.h"
#include "reference/families.h"
#include "reference/fft.h"
#include "reference/map.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

Tensor gains(int64_t count, double value) { return broadcast_to(Tensor::scalar(value), {count}); }

template <class T>
void transform_rows_of(const FourierTransform& transform, const Tensor& x, const Tensor& result,
                       ThreadPool& pool) {
  const Fft fft(transform.length);
  const Tensor buffers = Tensor::empty(DType::kF64, {pool.size(), 2, fft.buffer_size(), 2});
  const Tensor before = transform.input_gains.contiguous(DType::kF64);
  const Tensor after = transform.output_gains.contiguous(DType::kF64);
  const int64_t axis = x.rank() - 2;
  const Shape rows = x.shape().slice(0, axis);
  const int64_t step = x.strides()[axis];
  const int64_t parts = result.shape().back();
  // The inverse transform is the forward one between two conjugations.
  const double sign = transform.inverse ? -1 : 1;
  pool.run(rows.elements(), 10 * fft.buffer_size(), [&](int64_t row, int thread) {
    Complex* points = buffers.mutable_data<Complex>() + (thread * 2 * fft.buffer_size());
    const T* in = x.data<T>() + offset_at(row, rows, x.strides());
    for (int64_t k = 0; k < before.size(); ++k, in += step) {
      const double imaginary = x.shape().back() == 2 ? sign * in[x.strides().back()] : 0;
      points[k] = Complex(*in, imaginary) * before.data<double>()[k];
    }
    std::fill(points + before.size(), points + transform.length, 0);
    points = fft.run(points, points + fft.buffer_size());
    if (transform.has_real_middle(x, result)) points[transform.length / 2].imag(0);
    T* out = result.mutable_data<T>() + (row * result.shape()[axis] * parts);
    for (int64_t k = 0; k < after.size(); ++k) {
      const Complex value = points[k] * after.data<double>()[k];
      *out++ = static_cast<T>(value.real());
      if (parts == 2) *out++ = static_cast<T>(sign * value.imag());
    }
    std::fill_n(out, (result.shape()[axis] - after.size()) * parts, 0);
  });
}

// `x` must be fp32 or FP64.
Tensor transformed(const FourierTransform& transform, const Tensor& x, const Shape& shape,
                   ThreadPool& pool, RowTransformer transformer = &transform_rows) {
  const Tensor result = Tensor::empty(x.dtype(), shape);
  if (result.size() > 0) transformer(transform, x, result, pool);
  return result;
}

FourierTransform transform_of_dft(const Call& call, int64_t axis, int64_t results) {
  const int64_t length = ops::transform_length(call.query());
  const bool inverse = call.attributes().flag("inverse");
  const int64_t given = std::min(call.input(0).shape()[axis], length);
  FourierTransform transform{length, inverse, gains(given, 1),
                             gains(results, inverse ? 1 / static_cast<double>(length) : 1)};
  if (inverse && call.attributes().flag("onesided")) {
    // In a one-sided spectrum each bin also stands for its conjugate, except the DC and Nyquist
    // bins.
    std::vector<double> counts(std::min(given, (length / 2) + 1));
    for (int64_t k = 0; k < std::ssize(counts); ++k) counts[k] = 2 * k % length == 0 ? 1 : 2;
    transform.input_gains = Tensor::of({std::ssize(counts)}, counts);
  }
  return transform;
}

Tensor along_axis(const FourierTransform& transform, const Tensor& x, int64_t axis,
                  const Shape& shape, ThreadPool& pool,
                  RowTransformer transformer = &transform_rows) {
  const Dims order = axis_last(x.rank() - 1, axis) + Dims{x.rank() - 1};
  return permuted(
      transformed(transform, permuted(x, order), permuted(shape, order), pool, transformer),
      inverse_permutation(order));
}

void dft(const Call& call, RowTransformer transformer) {
  const Shape shape = ops::result_shape(call.query());
  const int64_t axis = ops::dft_axis(call.query());
  const Tensor result = along_axis(transform_of_dft(call, axis, shape[axis]),
                                   as_real(call.input(0)), axis, shape, call.pool, transformer);
  call.outputs[0] = as_type(result, call.input(0).dtype());
}

Tensor dft_adjoint(const Call& call, size_t, const Tensor& adjoint) {
  const int64_t axis = ops::dft_axis(call.query());
  return along_axis(transform_of_dft(call, axis, adjoint.shape()[axis]).adjoint(), adjoint, axis,
                    call.input(0).shape(), call.pool);
}

FourierTransform transform_of_stft(const Call& call, int64_t bins) {
  const int64_t length = ops::transform_length(call.query());
  return {length, false, call.optional(2) ? call.input(2) : gains(length, 1), gains(bins, 1)};
}

// A view in which the frames overlap.
Tensor frames_of(const Call& call, const Tensor& signal, int64_t count) {
  const Dims& strides = signal.strides();
  const bool has_parts = signal.rank() == 3;
  const auto step = std::min(scalar_of<int64_t>(call.input(1)), signal.shape()[1]);
  return signal.view({signal.shape()[0], count, ops::transform_length(call.query()),
                      has_parts ? signal.shape()[2] : 1},
                     {strides[0], strides[1] * step, strides[1], has_parts ? strides[2] : 0});
}

void stft(const Call& call, RowTransformer transformer) {
  const Shape shape = ops::result_shape(call.query());
  const Tensor frames = frames_of(call, as_real(call.input(0)), shape[1]);
  call.outputs[0] =
      as_type(transformed(transform_of_stft(call, shape[2]), frames, shape, call.pool, transformer),
              call.input(0).dtype());
}

Tensor stft_adjoint(const Call& call, size_t index, const Tensor& adjoint) {
  FourierTransform back = transform_of_stft(call, adjoint.shape()[2]).adjoint();
  const Tensor frames = frames_of(call, call.input(0), adjoint.shape()[1]);
  if (index > 0) back.output_gains = gains(back.length, 1);
  const Tensor of_frames = transformed(back, adjoint, frames.shape(), call.pool);
  if (index > 0) {
    const Tensor terms = map_elements<double, 2>(std::array{&of_frames, &frames}, DType::kF64,
                                                 call.pool, std::multiplies{});
    return permuted(terms, {0, 1, 3, 2});
  }
  const Tensor result = Tensor::zeros(DType::kF64, call.input(0).shape());
  const Tensor sums = frames_of(call, result, adjoint.shape()[1]);
  for (int64_t i = 0; i < sums.size(); ++i) {
    sums.mutable_data<double>()[offset_at(i, sums.shape(), sums.strides())] +=
        of_frames.data<double>()[i];
  }
  return result;
}

void fourier(const Call& call) { run_fourier_node(call, &transform_rows); }

constexpr Entry kSignalKernels[] = {{Op::DFT, fourier, dft_adjoint},
                                    {Op::STFT, fourier, stft_adjoint}};

}  // namespace

void transform_rows(const FourierTransform& transform, const Tensor& x, const Tensor& result,
                    ThreadPool& pool) {
  visit_real(x.dtype(), [&]<class T>() { transform_rows_of<T>(transform, x, result, pool); });
}

void run_fourier_node(const Call& call, RowTransformer transformer) {
  (call.node.op == Op::DFT ? dft : stft)(call, transformer);
}

std::span<const Entry> signal_kernels() { return kSignalKernels; }

}  // namespace narrowcast::reference
