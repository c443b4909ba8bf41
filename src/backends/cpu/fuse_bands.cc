#include <numeric>

#include "backends/cpu/fusions.h"
#include "backends/cpu/pool_kernel.h"
#include "backends/cpu/product_kernel.h"
#include "kernels/depthwise.h"
#include "kernels/matrices.h"
#include "kernels/pool.h"
#include "narrowcast/interruption.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using runtime::Call;

constexpr int64_t kBandBytes = 192 << 10;

// Computes `count` lines of the image from `first` on, and writes them to `to`.
using Producer = FunctionRef<void(int64_t first, int64_t count, std::byte* to)>;
// Computes the result's lines from `first` on, which `window` makes of `band`.
using Consumer = FunctionRef<void(const Tensor& band, const Window& window, int64_t first)>;

// `image` is [batch, height, width, channels], and is never held whole. Lines count through the
// batch.
void run_in_bands(DType dtype, const Shape& image, const Window& window, Producer produce,
                  Consumer consume, ThreadPool& pool) {
  const int64_t line_bytes = image[2] * image[3] * size_of(dtype);
  const int64_t stride = window.strides[0];
  const int64_t height =
      std::max<int64_t>(1, ((kBandBytes / line_bytes) - window.reach(0) + stride) / stride);
  const kernels::Scratch scratch(std::min(image[1], window.reach(0, height)) * line_bytes, pool);
  const int64_t parts =
      std::min(window.output[0], pool.size() / std::gcd<int64_t>(pool.size(), image[0]));
  pool.run(image[0] * parts, image.elements() / parts, [&](int64_t task, int thread) {
    const int64_t sample = task / parts;
    const int64_t end = window.output[0] * ((task % parts) + 1) / parts;
    std::byte* const held = scratch.of(thread);
    int64_t held_first = 0;
    int64_t held_end = 0;
    for (int64_t y = window.output[0] * (task % parts) / parts; y < end; y += height) {
      Window band = window;
      band.output[0] = std::min(height, end - y);
      const int64_t top = (y * stride) - window.before[0];
      const int64_t first = std::clamp<int64_t>(top, 0, image[1]);
      const int64_t last = std::clamp<int64_t>(top + window.reach(0, band.output[0]), 0, image[1]);
      const int64_t kept = std::max<int64_t>(held_end - first, 0);
      if (kept > 0)
        std::memmove(held, held + ((first - held_first) * line_bytes), kept * line_bytes);
      produce((sample * image[1]) + first + kept, last - first - kept, held + (kept * line_bytes));
      held_first = first;
      held_end = last;
      band.input[0] = last - first;
      band.before[0] = first - top;
      consume(Tensor::borrow(dtype, {1, last - first, image[2], image[3]}, held), band,
              (sample * window.output[0]) + y);
      Interruption::check();
    }
  });
}

Node without_plan(Node node) {
  node.plan.reset();
  return node;
}

// Its operands are the first node's, and then the second's but for the image.
class BandKernel {
 public:
  BandKernel(const Module& module, const Node& first, const Node& second)
      : nodes_{without_plan(first), without_plan(second)},
        image_type_(module.dtype(first.output())),
        first_(module, first) {
    if (second.op == Op::FusedProduct) depthwise_.emplace(module, second);
  }

  void operator()(const Call& call) const {
    if (!call.memo->has_value()) call.memo->emplace<Memos>();
    auto& memos = std::any_cast<Memos&>(*call.memo);
    const size_t split = nodes_[0].inputs.size();
    Tensor image;
    std::array<const Tensor*, ProductPlan::kOperands> operands{&image};
    std::ranges::copy(call.inputs.subspan(split), operands.begin() + 1);
    const Call first{nodes_[0], call.inputs.first(split), {&image, 1}, call.pool, &memos.first};
    const Call second{nodes_[1], operands, call.outputs, call.pool, &memos.second};
    const Convolver::Geometry& geometry = first_.convolver().geometry(first);
    const Shape& shape = geometry.result;
    if (geometry.patches && !geometry.scheme &&
        shape.elements() * size_of(image_type_) >= kernels::kCachedImageBytes) {
      image = Tensor::borrow(image_type_, shape, nullptr);
      run_together(first, second, *geometry.patches);
    } else {
      first_(first);
      depthwise_ ? (*depthwise_)(second) : pool_kernel(second);
    }
    call.work = first_.work_for(shape);
    if (depthwise_) call.work = call.work + depthwise_->work_for(call.outputs[0].shape());
  }

 private:
  using Memos = std::pair<std::any, std::any>;

  // The second call's image has a shape, and no elements.
  void run_together(const Call& first, const Call& second, const ImagePatches& patches) const {
    const ProductKernel::Bound bound = first_.bind(first);
    const Tensor& image = second.input(0);
    const Shape& shape = image.shape();
    const Window window = depthwise_ ? depthwise_->convolver().geometry(second).window
                                     : ops::pool_window(second.attributes(), shape);
    const auto after = depthwise_ ? depthwise_->bind(second) : bound;
    const Tensor& result = second.outputs[0] =
        empty_in_order(after.epilogue.dtype, shape.slice(0, 2) + window.output, channels_last(4));
    const ImagePatches::Rows pixels = patches.rows_of(first.input(0), bound.zero_point, first.pool);
    const int32_t zero_point = zero_code(after.zero_point);
    const auto produce = [&](int64_t line, int64_t count, std::byte* to) {
      if (count == 0) return;
      kernels::Epilogue epilogue = bound.epilogue.from_image(line / shape[2]);
      epilogue.result = to;
      kernels::multiply(pixels.patches.slice(line * shape[3], count * shape[3]),
                        first_.convolver().panels(), epilogue);
    };
    const auto consume = [&](const Tensor& band, const Window& part, int64_t line) {
      kernels::Epilogue epilogue = after.epilogue.from_image(line / window.output[0]);
      epilogue.result =
          result.mutable_data() + (line * part.output[1] * shape[1] * size_of(result.dtype()));
      if (depthwise_) {
        kernels::depthwise_convolve(band, zero_point, part, depthwise_->convolver().panels(),
                                    epilogue, second.pool);
      } else {
        kernels::pool_image(band, part, {}, static_cast<std::byte*>(epilogue.result), second.pool);
      }
    };
    run_in_bands(image.dtype(), permuted(shape, channels_last(4)), window, produce, consume,
                 first.pool);
  }

  std::array<Node, 2> nodes_;
  DType image_type_;
  ProductKernel first_;
  std::optional<ProductKernel> depthwise_;
};

// Null unless `node` is a two-dimensional convolution that only writes its own result.
const ProductPlan* plain_convolution(const Node* node) {
  const auto* plan = node ? std::any_cast<ProductPlan>(&node->plan) : nullptr;
  const bool is_plain = plan && plan->has_columns_second() && plan->weights.rank() == 4 &&
                        !plan->rescale && plan->epilogue.dtype != DType::kI32 &&
                        node->input(ProductPlan::kResidual) == kAbsent;
  return is_plain ? plan : nullptr;
}

bool fuse_band(Rewriter& rw, Node& node) {
  const ProductPlan* second = plain_convolution(&node);
  if (second ? !is_depthwise(*second, node.attributes)
             : node.op != Op::MaxPool || node.outputs.size() > 1) {
    return false;
  }
  const Module& module = rw.module();
  const Node* first = rw.sole_producer(node.inputs[0], Op::FusedProduct);
  if (!plain_convolution(first)) return false;
  const int64_t elements = module.shape(node.inputs[0]).value_or(Shape{kDynamic}).elements();
  if (elements != kDynamic &&
      elements * size_of(module.dtype(node.inputs[0])) < kernels::kCachedImageBytes)
    return false;
  ValueIds inputs = first->inputs;
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  rw.emit({.op = Op::FusedProduct,
           .inputs = std::move(inputs),
           .outputs = node.outputs,
           .origin = first->origin + " with " + node.origin,
           .plan = runtime::Kernel(BandKernel(module, *first, node))});
  return true;
}

}  // namespace

void fuse_bands(Module& module) { Rewriter::apply(module, &fuse_band); }

}  // namespace narrowcast::cpu
