#include "kernels/fourier.h"

#include <complex>
#include <numbers>
#include <vector>

#include "kernels/matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fourier.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// Stockham's algorithm. A point is a vector of real parts and one of imaginary parts. Each pass
// joins `radix` transforms into one, as plain sums. Returns the buffer that has the `wanted`
// points.
double* transform_lanes(std::span<const int64_t> radices,
                        std::span<const std::complex<double>> roots, int64_t wanted, double* from,
                        double* to) {
  constexpr hn::Repartition<double, Floats> kD;
  constexpr int64_t kPoint = kLanes;
  const int64_t length = std::ssize(roots);
  int64_t done = 1;
  for (const int64_t radix : radices) {
    const int64_t count = length / done / radix;
    double* result = to;
    for (int64_t k = 0, place = 0; k < std::min(done * radix, wanted); ++k, ++place) {
      if (place == done) place = 0;
      for (int64_t i = 0; i < count; ++i, result += kPoint) {
        const double* point = from + (((place * radix * count) + i) * kPoint);
        auto real = hn::Load(kD, point);
        auto imaginary = hn::Load(kD, point + (kPoint / 2));
        for (int64_t j = 1, turn = 0; j < radix; ++j) {
          turn += k * count;
          if (turn >= length) turn -= length;
          point += count * kPoint;
          const auto cosine = hn::Set(kD, roots[turn].real());
          const auto sine = hn::Set(kD, roots[turn].imag());
          const auto a = hn::Load(kD, point);
          const auto b = hn::Load(kD, point + (kPoint / 2));
          real = hn::NegMulAdd(b, sine, hn::MulAdd(a, cosine, real));
          imaginary = hn::MulAdd(b, cosine, hn::MulAdd(a, sine, imaginary));
        }
        hn::Store(real, kD, result);
        hn::Store(imaginary, kD, result + (kPoint / 2));
      }
    }
    std::swap(from, to);
    done *= radix;
  }
  return from;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(transform_lanes);

namespace {

// Those at the quarter turns are exact.
std::vector<std::complex<double>> roots_of_unity(int64_t length, bool inverse) {
  std::vector<std::complex<double>> roots(length);
  for (int64_t k = 0; k < length; ++k) {
    const double turns = static_cast<double>(inverse ? k : -k) / static_cast<double>(length);
    const std::complex root = std::polar(1.0, 2 * std::numbers::pi * turns);
    roots[k] =
        4 * k % length == 0 ? std::complex(std::round(root.real()), std::round(root.imag())) : root;
  }
  return roots;
}

}  // namespace

bool transform_rows(const FourierTransform& transform, const Tensor& x, const Tensor& result,
                    ThreadPool& pool) {
  constexpr int64_t kLargestRadix = 61;
  constexpr int64_t kLongest = 1 << 15;
  const int64_t lanes = panel_size().lanes / 2;
  const int64_t axis = x.rank() - 2;
  const Shape rows = x.shape().slice(0, axis);
  if (2 * rows.elements() < lanes || transform.length > kLongest) return false;
  std::vector<int64_t> radices;
  int64_t rest = transform.length;
  for (; rest % 4 == 0; rest /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix)
    for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
  if (rest > 1) return false;

  const std::vector roots = roots_of_unity(transform.length, transform.inverse);
  const std::vector before = transform.input_gains.to_vector<double>();
  const std::vector after = transform.output_gains.to_vector<double>();
  const int64_t size = 2 * lanes * transform.length;
  const int64_t parts = result.shape().back();
  const int64_t row_size = result.shape()[axis] * parts;
  const Scratch scratch(16 * size, pool);
  pool.run(divide_up(rows.elements(), lanes), size, [&](int64_t task, int thread) {
    const int64_t count = std::min(lanes, rows.elements() - (task * lanes));
    auto* points = reinterpret_cast<double*>(scratch.of(thread));
    std::fill_n(points, size, 0);
    for (int64_t lane = 0; lane < count; ++lane) {
      const float* row = x.data<float>() + offset_at((task * lanes) + lane, rows, x.strides());
      for (int64_t part = 0; part < x.shape().back(); ++part, row += x.strides().back()) {
        for (int64_t k = 0; k < std::ssize(before); ++k)
          points[(((2 * k) + part) * lanes) + lane] = row[k * x.strides()[axis]] * before[k];
      }
    }
    points = NARROWCAST_DISPATCH(transform_lanes)(radices, roots, std::ssize(after), points,
                                                  points + size);
    for (int64_t lane = 0; lane < count; ++lane) {
      float* row = result.mutable_data<float>() + (((task * lanes) + lane) * row_size);
      for (int64_t part = 0; part < parts; ++part) {
        for (int64_t k = 0; k < std::ssize(after); ++k)
          row[(k * parts) + part] =
              static_cast<float>(points[(((2 * k) + part) * lanes) + lane] * after[k]);
      }
      if (transform.has_real_middle(x, result)) row[transform.length + 1] = 0;
      std::fill(row + (std::ssize(after) * parts), row + row_size, 0);
    }
  });
  return true;
}

}  // namespace narrowcast::kernels
#endif
