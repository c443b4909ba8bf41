#include "backends/cpu/convolver.h"

#include "base/forks.h"
#include "kernels/depthwise.h"
#include "ops/product.h"
#include "ops/window.h"
#include "tensor/arena.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// Along a row of an ungrouped, undilated kernel, the taps' channels lie side by side in the image.
bool merges_taps(const ir::Attributes& attributes) {
  const Dims dilations = attributes.dims("dilations", {});
  return attributes.integer("group", 1) == 1 && (dilations.empty() || dilations.back() == 1);
}

kernels::PackedWeights pack_filters(const ProductPlan& plan, const ir::Attributes& attributes,
                                    DType image) {
  const Shape& shape = plan.weights.shape();
  const Tensor filters = permuted(plan.weights, channels_last(shape.size()));
  const int64_t groups = attributes.integer("group", 1);
  const int64_t depth = shape.from(1).elements();
  if (is_depthwise(plan, attributes)) {
    return kernels::PackedWeights(reshaped(filters.contiguous(DType::kF32), {1, groups, depth, 1}));
  }
  const int64_t length = merges_taps(attributes) ? shape[1] * shape.back() : shape[1];
  return kernels::PackedWeights(
      reshaped(filters, {groups, shape[0] / groups, depth / length, length}),
      plan.rounds_rows()    ? plan.activations
      : image == DType::kU8 ? kStaticUint8
                            : kFp32,
      plan.before_rounding);
}

// For a kernel that pads with one zero point: gives it each run of images that share theirs, for as
// long as it returns true.
template <class Convolve>
bool by_zero_point(const Tensor& pixels, const Tensor& zero_points,
                   const kernels::Epilogue& epilogue, const Convolve& convolve) {
  if (zero_points.size() == 1) return convolve(pixels, zero_code(zero_points), epilogue);
  const auto* zeros = zero_points.data<uint8_t>();
  const int64_t count = zero_points.size();
  for (int64_t first = 0, end = 0; first < count; first = end) {
    const auto differs = [&](uint8_t zero) { return zero != zeros[first]; };
    end = std::find_if(zeros + first, zeros + count, differs) - zeros;
    if (!convolve(sliced(pixels, 0, first, end - first), zeros[first], epilogue.from_image(first)))
      return false;
  }
  return true;
}

}  // namespace

bool is_depthwise(const ProductPlan& plan, const ir::Attributes& attributes) {
  return ops::is_depthwise(attributes, plan.weights.shape()) && plan.epilogue.dtype != DType::kI32;
}

Convolver::Convolver(const ProductPlan& plan, const ir::Attributes& attributes, DType image)
    : weight_shape_(plan.weights.shape()),
      is_depthwise_(is_depthwise(plan, attributes)),
      weights_(pack_filters(plan, attributes, image)) {}

kernels::WinogradWeights Convolver::spread_weights(kernels::Winograd scheme, const Window& window,
                                                   ThreadPool& pool) const {
  std::optional<kernels::WinogradWeights>& kept = spread_weights_[static_cast<size_t>(scheme)];
  if (const std::scoped_lock lock(fork_safe_mutex()); kept) return *kept;
  const Arena::Scope on_heap(nullptr);
  const kernels::WinogradWeights made = kernels::winograd_weights(scheme, window, weights_, pool);
  const std::scoped_lock lock(fork_safe_mutex());
  return kept ? *kept : kept.emplace(made);
}

const Convolver::Geometry& Convolver::geometry(const runtime::Call& call) const {
  return call.for_this_shape([&](const Shape& image) {
    const ir::Attributes& attributes = call.attributes();
    ops::check_conv(attributes, image, weight_shape_);
    Geometry made{.window = ops::window(attributes, image.from(2), weight_shape_.from(2))};
    made.result = Shape{image[0], weight_shape_[0]} + made.window.output;
    if (is_depthwise_) return made;
    if (attributes.integer("group", 1) == 1 && !attributes.flag("local_bound")) {
      made.scheme = kernels::choose_winograd(made.window, image[0], panels());
    }
    if (made.scheme) made.spread_weights = spread_weights(*made.scheme, made.window, call.pool);
    if (!made.spread_weights.spread) made.scheme.reset();
    // Winograd's method falls back on the plain product only for floats that are not finite.
    if (!made.scheme || call.input(0).dtype() == DType::kF32) {
      made.patches.emplace(image, made.window,
                           ImagePatches::Layout{merges_taps(attributes), panels().slack()});
    }
    return made;
  });
}

void Convolver::run(const runtime::Call& call, const Tensor& zero_point,
                    const kernels::Epilogue& epilogue) const {
  const Geometry& g = geometry(call);
  const Tensor& image = call.input(0);
  if (g.result.elements() == 0) return;
  const auto convolve = [&](const Tensor& pixels, int32_t zero, const kernels::Epilogue& finish) {
    if (g.scheme) {
      return kernels::winograd_convolve(
          *g.scheme, {pixels, zero, g.window, panels(), g.spread_weights}, finish, call.pool);
    }
    kernels::depthwise_convolve(pixels, zero, g.window, panels(), finish, call.pool);
    return true;
  };
  if (is_depthwise_ || g.scheme) {
    if (by_zero_point(dense_pixels(image, call.pool), zero_point, epilogue, convolve)) return;
    // The attempt may have included results that the plain product will not give.
    if (epilogue.image_extremes)
      std::fill_n(epilogue.image_extremes, g.result[0], kernels::Extremes{});
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): see geometry().
  const ImagePatches::Rows rows = g.patches->rows_of(image, zero_point, call.pool);
  kernels::multiply(rows.patches, panels(), epilogue, call.pool);
}

}  // namespace narrowcast::cpu
