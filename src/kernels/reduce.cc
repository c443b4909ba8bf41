#include "kernels/reduce.h"

#include <optional>

#include "base/arithmetic.h"
#include "kernels/reduce_matrix.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using Kind = Reduction::Kind;

// The fewest elements in a task, and in one part of a reduction that is split.
constexpr int64_t kTaskElements = 1 << 14;
constexpr int64_t kPartElements = 1 << 16;
// A reduction with fewer strips than this is cut into parts, so that threads can share it. More
// parts would take longer to combine, which one thread does.
constexpr int64_t kEnoughTasks = 8;

// The kept axes or the reduced ones, merged where they are contiguous: the innermost, and the rest.
struct Axes {
  Shape outer;
  Dims outer_strides;
  int64_t size = 1;
  int64_t stride = 0;

  // Adds an axis inside the others.
  void push(int64_t axis_size, int64_t axis_stride) {
    if (size != 1 && stride != axis_size * axis_stride) {
      outer.push_back(std::exchange(size, 1));
      outer_strides.push_back(stride);
    }
    size *= axis_size;
    stride = axis_stride;
  }
  int64_t elements() const { return outer.elements() * size; }
  int64_t offset(int64_t position) const {
    return offset_at(position / size, outer, outer_strides) + (position % size * stride);
  }
};

// Traverses a tensor in place, as a series of matrices with one kept axis and one reduced axis.
class Walk {
 public:
  Walk(Tensor x, const Dims& axes, const Dims& order, const Reduction& reduction)
      : x_(std::move(x)), reduction_(reduction) {
    describe(axes, order);
    if (kept_.stride != 1 && reduced_.stride != 1) {
      x_ = dense_in_order(x_, order);
      describe(axes, order);
    }
    strip_ =
        reduced_.stride == 1 ? kTaskElements / std::max<int64_t>(reduced_.size, 1) : kept_.size;
    strip_ = std::clamp<int64_t>(strip_, 1, std::min(kWidestStrip, kept_.size));
    strips_across_ = divide_up(kept_.size, strip_);
  }

  int64_t length() const { return reduced_.elements(); }
  int64_t strips() const { return kept_.outer.elements() * strips_across_; }
  int64_t strip_elements() const { return strip_ * length(); }

  // The strip's first result, in the order of memory, and how many it has.
  std::pair<int64_t, int64_t> results_of(int64_t strip) const {
    const int64_t first = strip % strips_across_ * strip_;
    return {(strip / strips_across_ * kept_.size) + first, std::min(strip_, kept_.size - first)};
  }

  // Sets the totals of elements `begin` to `end` - 1 of each of the strip's results.
  void total(int64_t strip, int64_t begin, int64_t end, double* totals) const {
    const auto [first, count] = results_of(strip);
    std::fill_n(totals, count, neutral_of(reduction_.kind));
    Matrix matrix{nullptr, x_.dtype(), count, kept_.stride, 0, reduced_.stride};
    for (; begin < end; begin += matrix.length) {
      matrix.data =
          x_.data() + ((kept_.offset(first) + reduced_.offset(begin)) * size_of(x_.dtype()));
      matrix.length = std::min(end - begin, reduced_.size - (begin % reduced_.size));
      reduce_matrix(reduction_, matrix, totals);
    }
  }

 private:
  void describe(const Dims& axes, const Dims& order) {
    kept_ = reduced_ = {};
    for (const int64_t axis : order) {
      if (x_.shape()[axis] == 1) continue;
      (axes.contains(axis) ? reduced_ : kept_).push(x_.shape()[axis], x_.strides()[axis]);
    }
  }

  Tensor x_;
  const Reduction& reduction_;
  Axes kept_;
  Axes reduced_;
  int64_t strip_ = 1;
  int64_t strips_across_ = 1;
};

// Turns totals into results.
class Results {
 public:
  Results(const Shape& shape, const Dims& order, const Reduction& reduction, int64_t length,
          const PostOps& post_ops)
      : tensor_(empty_in_order(reduction.dtype, shape, order)),
        divisor_(reduction.kind == Kind::kMean ? static_cast<double>(length) : 1) {
    if (!post_ops.chain) return;
    std::array<const Tensor*, Chain::kMostSlots> operands{};
    std::ranges::replace_copy(post_ops.operands, operands.begin(), nullptr, &tensor_);
    chain_.emplace(*post_ops.chain, std::span(operands.data(), post_ops.operands.size()), shape,
                   order);
  }

  void set(int64_t first, std::span<double> totals) const {
    // A product's error is far below fp32's.
    if (divisor_ != 1 && tensor_.dtype() == DType::kF32) {
      for (const double factor = 1 / divisor_; double& total : totals) total *= factor;
    } else if (divisor_ != 1) {
      for (double& total : totals) total /= divisor_;
    }
    convert_elements(DType::kF64, totals.data(), 1, tensor_.dtype(),
                     tensor_.mutable_data() + (first * size_of(tensor_.dtype())),
                     std::ssize(totals));
    if (chain_) chain_->run(tensor_.mutable_data<float>(), first, first + std::ssize(totals));
  }

  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  double divisor_;
  std::optional<BoundChain> chain_;
};

constexpr double kNanosecondsPerElement = 0.1;

void reduce_whole(const Walk& walk, const Results& results, ThreadPool& pool) {
  const int64_t elements = walk.strip_elements() + 1;
  pool.run_ranges(walk.strips(), kTaskElements / elements,
                  kNanosecondsPerElement * static_cast<double>(elements),
                  [&](int64_t begin, int64_t end) {
                    double totals[kWidestStrip];
                    for (int64_t strip = begin; strip < end; ++strip) {
                      const auto [first, count] = walk.results_of(strip);
                      walk.total(strip, 0, walk.length(), totals);
                      results.set(first, std::span(totals, count));
                    }
                  });
}

void reduce_in_parts(const Walk& walk, int64_t parts, Kind kind, const Results& results,
                     ThreadPool& pool) {
  const int64_t size = results.tensor().size();
  const Tensor storage = Tensor::empty(DType::kF64, {parts, size});
  auto* partial = storage.mutable_data<double>();
  const int64_t length = divide_up(walk.length(), parts);
  pool.run_ranges(parts * walk.strips(), 1, kNanosecondsPerElement * kPartElements,
                  [&](int64_t task, int64_t) {
                    const int64_t part = task / walk.strips();
                    const int64_t strip = task % walk.strips();
                    walk.total(strip, part * length, std::min(walk.length(), (part + 1) * length),
                               partial + (part * size) + walk.results_of(strip).first);
                  });
  const Matrix later{
      storage.data() + (size * sizeof(double)), DType::kF64, size, 1, parts - 1, size};
  reduce_matrix({.kind = kind, .dtype = DType::kF64}, later, partial);
  results.set(0, std::span(partial, size));
}

}  // namespace

Tensor reduce(const Tensor& x, const Dims& axes, const Reduction& reduction, ThreadPool& pool,
              const PostOps& post_ops) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  if (shape.elements() == 0) return Tensor::empty(reduction.dtype, shape);
  const Dims order = memory_order(x);
  const Walk walk(x, axes, order, reduction);
  const Results results(shape, order, reduction, walk.length(), post_ops);
  const int64_t parts =
      std::min(kEnoughTasks / walk.strips(), walk.strip_elements() / kPartElements);
  if (parts > 1) {
    reduce_in_parts(walk, parts, reduction.kind, results, pool);
  } else {
    reduce_whole(walk, results, pool);
  }
  return results.tensor();
}

}  // namespace narrowcast::kernels
