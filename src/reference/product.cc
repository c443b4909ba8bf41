#include <limits>
#include <ranges>

#include "base/poller.h"
#include "kernels/gemm_f64.h"
#include "ops/registry.h"
#include "ops/window.h"
#include "reference/families.h"
#include "reference/sampling.h"
#include "reference/scalar.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

struct GemmSize {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

using kernels::Precision;

Precision precision_of(const Call& call) {
  return call.attributes().flag(kSingleSums) ? Precision::kSingle : Precision::kDouble;
}

// c = a * b, where a and c are row-major.
template <class T>
void multiply(const T* a, const Tensor& b, T* c, GemmSize size, Precision precision,
              ThreadPool& pool) {
  if constexpr (std::is_same_v<T, double>) {
    kernels::gemm_f64(Tensor::borrow(DType::kF64, {size.rows, size.depth}, a), b, c, pool,
                      kernels::Into::kReplace, precision);
  } else {
    const Tensor dense = b.contiguous(kDTypeOf<T>);
    std::fill_n(c, size.rows * size.columns, 0);
    Poller poller;
    for (int64_t row = 0; row < size.rows; ++row, c += size.columns) {
      for (int64_t k = 0; k < size.depth; ++k, ++a) {
        const T* line = dense.data<T>() + (k * size.columns);
        for (int64_t j = 0; j < size.columns; ++j) c[j] = kAdd(c[j], kMultiply(*a, line[j]));
        poller.advance(1 + size.columns);
      }
    }
  }
}

// T must represent every element exactly.
template <class T>
double largest_magnitude(const Tensor& integers) {
  constexpr int64_t kBlock = 1024;
  T scratch[kBlock];
  const Reader reader(permuted(integers, memory_order(integers)));
  T low = 0;
  T high = 0;
  for (int64_t first = 0; first < integers.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, integers.size() - first);
    for (const T x : std::span(reader.read(first, count, scratch), count)) {
      low = std::min(low, x);
      high = std::max(high, x);
    }
  }
  return std::max<double>(-static_cast<double>(low), high);
}

// Runs `compute` in double, which is also exact for integers while no sum can pass 2^53. So are
// runs of fp32 sums that stay below 2^24, as those of bytes do.
template <class Compute>
void compute_product(const Call& call, int64_t depth, const Compute& compute) {
  const DType dtype = call.input(0).dtype();
  const auto largest =
      dtype == DType::kI32 ? largest_magnitude<int32_t> : largest_magnitude<double>;
  Tensor result;
  if (is_float(dtype)) {
    result = compute.template operator()<double>(precision_of(call));
  } else if (const double term = largest(call.input(0)) * largest(call.input(1));
             term * static_cast<double>(depth) < 0x1p53) {
    const bool is_small = term * kernels::kLongestSingleSum < 0x1p24;
    result = compute.template operator()<double>(is_small ? Precision::kSingle : Precision::kDouble)
                 .contiguous(DType::kI64);
  } else {
    result = compute.template operator()<int64_t>(Precision::kDouble);
  }
  call.outputs[0] = result.contiguous(dtype);
}

void matmul(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  Tensor a = call.input(0);
  Tensor b = call.input(1);
  if (b.rank() == 1) b = reshaped(b, {b.size(), 1});
  const int64_t depth = a.shape().back();
  if (b.rank() == 2) a = reshaped(a, {a.shape().slice(0, a.rank() - 1).elements(), depth});
  if (a.rank() == 1) a = reshaped(a, {1, depth});
  const GemmSize size{a.shape()[a.rank() - 2], b.shape().back(), depth};
  const Shape batch =
      broadcast_shapes(a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  compute_product(call, depth, [&]<class T>(Precision precision) {
    const Tensor left = broadcast_to(a.contiguous(kDTypeOf<T>), batch + Shape{size.rows, depth});
    const Tensor right = broadcast_to(b, batch + Shape{depth, size.columns});
    Tensor result = Tensor::empty(kDTypeOf<T>, shape);
    for (int64_t i = 0; i < batch.elements(); ++i) {
      multiply(left.data<T>() + offset_at(i, batch, left.strides()),
               right.view({depth, size.columns}, right.strides().from(batch.size()),
                          offset_at(i, batch, right.strides())),
               result.mutable_data<T>() + (i * size.rows * size.columns), size, precision,
               call.pool);
    }
    return result;
  });
}

template <class T>
void add_bias(const Call& call, const Tensor& result) {
  if (!call.optional(2) || result.size() == 0) return;
  const std::vector<T> bias = call.input(2).to_vector<T>();
  const int64_t plane = result.shape().from(2).elements();
  T* element = result.mutable_data<T>();
  for (int64_t index = 0; index < result.size() / plane; ++index) {
    const T addend = bias[index % bias.size()];
    for (int64_t i = 0; i < plane; ++i) *element++ += addend;
  }
}

// With "skips_padding", padding takes no part in a sum: zero times an infinite weight would be NaN.
void redo_without_padding(const Call& call, std::span<const int64_t> sources,
                          const Tensor& result) {
  const std::vector<double> weights = call.input(1).to_vector<double>();
  if (std::ranges::all_of(weights, [](double weight) { return std::isfinite(weight); })) return;
  const Tensor x = call.input(0).contiguous(DType::kF64);
  const int64_t filters = result.shape()[1];
  const int64_t channels = call.input(1).shape()[1];
  const int64_t positions = result.shape().from(2).elements();
  const int64_t taps = std::ssize(sources) / positions;
  const int64_t filters_in_group = filters / (x.shape()[1] / channels);
  const int64_t plane = x.shape().from(2).elements();
  Poller poller;
  for (int64_t i = 0; i < result.size(); ++i) {
    poller.advance(channels * taps);
    const double* image = x.data<double>() + (i / positions / filters_in_group * channels * plane);
    const double* weight = weights.data() + (i / positions % filters * channels * taps);
    double& sum = result.mutable_data<double>()[i] = 0;
    for (int64_t k = 0; k < channels * taps; ++k) {
      const int64_t source = sources[(k % taps * positions) + (i % positions)];
      if (source != kPadding) sum += weight[k] * image[(k / taps * plane) + source];
    }
  }
}

// How many positions' patches are held at a time. All of them would take many times the image.
int64_t positions_in_band(int64_t patch_size, int64_t positions) {
  constexpr int64_t kElements = 1 << 17;
  constexpr int64_t kMultiple = 192;
  const int64_t multiples = kElements / kMultiple / std::max<int64_t>(patch_size, 1);
  return std::min(positions, std::max<int64_t>(multiples, 1) * kMultiple);
}

// A part is one group of one image. Where there are many, as in a depthwise convolution, each is
// too small to share, so threads take whole ones.
void share_parts(ThreadPool& pool, int64_t parts, GemmSize size,
                 FunctionRef<void(int64_t begin, int64_t end)> run) {
  const int64_t tasks = int64_t{8} * pool.size();
  if (parts < tasks) return run(0, parts);
  pool.run_ranges(parts, parts / tasks,
                  static_cast<double>(size.rows * size.columns) * static_cast<double>(size.depth),
                  run);
}

// True if the patches are the image itself.
bool is_pointwise(const Window& w, std::span<const int64_t> sources) {
  return w.kernel.elements() == 1 &&
         std::ranges::equal(sources, std::views::iota(int64_t{0}, w.input.elements()));
}

// One channel's part of `count` patches from `first` on. `sources` has `positions` for each tap.
template <class T>
void gather_patches(const T* image, std::span<const int64_t> sources, int64_t positions,
                    int64_t first, int64_t count, T* patch) {
  for (; first < std::ssize(sources); first += positions) {
    for (const int64_t source : sources.subspan(first, count))
      *patch++ = source == kPadding ? 0 : image[source];
  }
}

void conv(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Shape& filters = call.input(1).shape();
  const auto w = ops::window(call.attributes(), call.input(0).shape().from(2), filters.from(2));
  const std::vector<int64_t> sources = tap_sources(w);
  const int64_t groups = call.attributes().integer("group", 1);
  const int64_t channels = filters[1];
  const int64_t plane = w.input.elements();
  const GemmSize size{filters[0] / groups, w.output.elements(), filters.from(1).elements()};
  compute_product(call, size.depth, [&]<class T>(Precision precision) {
    const Tensor x = call.input(0).contiguous(kDTypeOf<T>);
    const Tensor weights = call.input(1).contiguous(kDTypeOf<T>);
    const int64_t taps = filters.from(2).elements();
    const int64_t band = positions_in_band(size.depth, size.columns);
    const bool pointwise = is_pointwise(w, sources);
    Tensor result = Tensor::empty(kDTypeOf<T>, shape);
    share_parts(call.pool, shape[0] * groups, size, [&](int64_t begin, int64_t end) {
      const Tensor patches = Tensor::empty(kDTypeOf<T>, {size.depth, band});
      const Tensor sums = Tensor::empty(kDTypeOf<T>, {size.rows, band});
      for (int64_t part = begin; part < end; ++part) {
        const T* matrix = weights.data<T>() + (part % groups * size.rows * size.depth);
        if (pointwise) {
          multiply(matrix, x.view({channels, plane}, {plane, 1}, part * channels * plane),
                   result.mutable_data<T>() + (part * size.rows * plane), size, precision,
                   call.pool);
          continue;
        }
        for (int64_t first = 0; first < size.columns; first += band) {
          const int64_t count = std::min(band, size.columns - first);
          call.pool.run(channels, taps * count, [&](int64_t channel, int) {
            gather_patches(x.data<T>() + (((part * channels) + channel) * plane), sources,
                           size.columns, first, count,
                           patches.mutable_data<T>() + (channel * taps * count));
          });
          const Tensor target = result.view({size.rows, count}, {size.columns, 1},
                                            (part * size.rows * size.columns) + first);
          const bool is_whole = count == size.columns;
          multiply(matrix, patches.view({size.depth, count}, {count, 1}),
                   (is_whole ? target : sums).template mutable_data<T>(),
                   {size.rows, count, size.depth}, precision, call.pool);
          if (!is_whole) copy(sums.view({size.rows, count}, {count, 1}), target);
        }
      }
    });
    if (is_float(call.input(0).dtype()) && call.attributes().flag("skips_padding") &&
        std::ranges::find(sources, kPadding) != sources.end()) {
      redo_without_padding(call, sources, result);
    }
    add_bias<T>(call, result);
    return result;
  });
}

// Conv run backwards: a product gives the patches, which are added into the image.
void conv_transpose(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Tensor x = call.input(0).contiguous(DType::kF64);
  const Shape& filters = call.input(1).shape();
  const auto w = ops::transposed_window(call.attributes(), x.shape().from(2), filters.from(2));
  const std::vector<int64_t> targets = tap_sources(w);
  const int64_t groups = call.attributes().integer("group", 1);
  const GemmSize size{filters.from(1).elements(), w.output.elements(), filters[0] / groups};
  const Tensor weights =
      permuted(reshaped(call.input(1), {groups, size.depth, size.rows}), {0, 2, 1})
          .contiguous(DType::kF64);
  const int64_t taps = filters.from(2).elements();
  const int64_t band = positions_in_band(size.rows, size.columns);
  const Tensor result = Tensor::zeros(DType::kF64, shape);
  share_parts(call.pool, shape[0] * groups, size, [&](int64_t begin, int64_t end) {
    const Tensor patches = Tensor::empty(DType::kF64, {size.rows, band});
    for (int64_t part = begin; part < end; ++part) {
      for (int64_t first = 0; first < size.columns; first += band) {
        const int64_t count = std::min(band, size.columns - first);
        multiply(weights.data<double>() + (part % groups * size.rows * size.depth),
                 x.view({size.depth, count}, {size.columns, 1},
                        (part * size.depth * size.columns) + first),
                 patches.mutable_data<double>(), {size.rows, count, size.depth}, precision_of(call),
                 call.pool);
        call.pool.run(filters[1], taps * count, [&](int64_t channel, int) {
          auto* image = result.mutable_data<double>() +
                        (((part * filters[1]) + channel) * w.input.elements());
          const auto* patch = patches.data<double>() + (channel * taps * count);
          for (int64_t tap = 0; tap < taps; ++tap) {
            for (const int64_t target :
                 std::span(targets).subspan((tap * size.columns) + first, count)) {
              if (target != kPadding) image[target] += *patch;
              ++patch;
            }
          }
        });
      }
    }
  });
  add_bias<double>(call, result);
  call.outputs[0] = result.contiguous(call.input(0).dtype());
}

// For each of a MaxPool's results `y`, the place in `x` of the first tap that holds it.
Tensor places_of_maxima(const Call& call, const Tensor& x, const Tensor& y, const Window& w,
                        const std::vector<int64_t>& sources) {
  Dims strides = row_major_strides(w.input);
  if (call.attributes().flag("storage_order")) {
    for (int64_t axis = 0; axis < strides.size(); ++axis)
      strides[axis] = w.input.slice(0, axis).elements();
  }
  const int64_t positions = w.output.elements();
  const int64_t plane = w.input.elements();
  const Tensor places = Tensor::empty(DType::kI64, y.shape());
  call.pool.run(y.size(), 20, [&](int64_t i, int) {
    const int64_t image = i / positions * plane;
    int64_t& place = places.mutable_data<int64_t>()[i] = -1;
    for (int64_t tap = i % positions; tap < std::ssize(sources) && place < 0; tap += positions) {
      if (sources[tap] == kPadding) continue;
      const double value = x.data<double>()[image + sources[tap]];
      if (value == y.data<double>()[i] || is_nan(value))
        place = image + offset_at(sources[tap], w.input, strides);
    }
  });
  return places;
}

void pool(const Call& call) {
  const Tensor x = call.input(0).contiguous(DType::kF64);
  const Window w = ops::pool_window(call.attributes(), x.shape());
  const std::vector<int64_t> sources = tap_sources(w);
  const bool average = call.node.op == Op::AveragePool;
  const bool count_padding = call.attributes().flag("count_include_pad");
  const int64_t positions = w.output.elements();
  const Tensor result = Tensor::empty(DType::kF64, x.shape().slice(0, 2) + w.output);
  const int64_t taps = w.kernel.elements();
  // An empty image may claim any number of channels.
  const int64_t channels = positions == 0 ? 0 : x.shape()[0] * x.shape()[1];
  call.pool.run(channels, std::ssize(sources), [&](int64_t channel, int) {
    const double* image = x.data<double>() + (channel * w.input.elements());
    double* out = result.mutable_data<double>() + (channel * positions);
    Dims position = Dims::filled(w.output.size(), 0);
    Poller poller;
    for (int64_t i = 0; i < positions; ++i, advance(position, w.output)) {
      poller.advance(taps);
      double value = average ? 0 : -std::numeric_limits<double>::infinity();
      for (int64_t tap = i; tap < std::ssize(sources); tap += positions) {
        if (sources[tap] == kPadding) continue;
        value = average ? value + image[sources[tap]] : kMaximum(value, image[sources[tap]]);
      }
      if (average) value /= static_cast<double>(ops::averaged_taps(w, position, count_padding));
      out[i] = value;
    }
  });
  if (call.outputs.size() > 1) call.outputs[1] = places_of_maxima(call, x, result, w, sources);
  call.outputs[0] = result.contiguous(call.input(0).dtype());
}

constexpr Entry kProductKernels[] = {
    {Op::MatMul, matmul}, {Op::Conv, conv},        {Op::ConvTranspose, conv_transpose},
    {Op::MaxPool, pool},  {Op::AveragePool, pool},
};

}  // namespace

std::span<const Entry> product_kernels() { return kProductKernels; }

}  // namespace narrowcast::reference
