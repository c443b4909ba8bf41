#include "base/errors.h"
#include "integer/lower_node.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/registry.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

// Sums of that many 16-bit codes still fit in 32 bits.
constexpr int64_t kLargestPool = 1 << 15;

class OperatorLowering {
 public:
  explicit OperatorLowering(ValueMap& values)
      : values_(values), module_(values.module()), builder_(values.builder()) {}

  void run(const Node& node) {
    if (node.output(1) != kAbsent && values_.is_read(node.output(1))) refuse();
    // Stand-ins with the operands' shapes let the operators' own rules read their attributes.
    std::deque<Tensor> stand_ins;
    std::vector<const Tensor*> operands;
    for (const ValueId id : node.inputs) {
      const bool is_known = id == kAbsent || module_.constant(id);
      operands.push_back(is_known
                             ? module_.constant(id)
                             : &stand_ins.emplace_back(broadcast_to(
                                   Tensor::zeros(module_.dtype(id), {}), values_.shape_of(id))));
    }
    values_.define(node.output(), layers_for(ops::Query(node, operands)));
  }

 private:
  View layers_for(const ops::Query& query) {
    const Node& node = query.node();
    if (node.op == Op::Concat) return concat(node);
    if (node.op == Op::Gather) return gather(node);
    if (node.op == Op::Require && module_.constant(node.inputs[1]) &&
        std::ranges::count(query.data(1)->to_vector<int32_t>(), 0) == 0) {
      return values_.view_of(node.inputs[0]);
    }
    if (!node.bodies.empty() || node.inputs.empty()) refuse();
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      if (query.has(i) && !module_.constant(node.inputs[i]))
        refuse(fmt::format("with operand {} not constant, it", i));
    }
    const View x = values_.view_of(node.inputs[0]);
    switch (node.op) {
      case Op::Identity:
      case Op::Reshape:
      case Op::Flatten:
      case Op::Squeeze:
      case Op::Unsqueeze:
        return builder_.reshaped(x, ops::result_shape(query));
      case Op::Transpose: {
        const Dims order = ops::transpose_order(node.attributes, x.shape.size());
        return {x.buffer, permuted(x.shape, order), permuted(inverse_permutation(order), x.order),
                x.is_exclusive};
      }
      case Op::Slice:
        return slice(x, ops::slice_bounds(query));
      case Op::Pad:
        return pad(x, query);
      case Op::Resize:
        return upsample(x, query);
      case Op::Conv:
        return convolution(x, query);
      case Op::ConvTranspose:
        return transposed_convolution(x, query);
      case Op::ArgMax:
        fail(
            "an index is no code; leave this node out, and take the largest of its operand's "
            "codes");
      case Op::MatMul:
        return dense(x, query);
      case Op::MaxPool:
      case Op::AveragePool:
        return pool(x, node);
      case Op::ReduceMax:
      case Op::ReduceMean:
      case Op::ReduceSum:
        return reduction(x, query);
      case Op::Softmax:
        return softmax(x, resolve_axis(node.attributes.integer("axis", -1), x.shape.size()));
      default:
        refuse();
    }
  }

  View slice(View x, const ops::SliceBounds& bounds) {
    for (int64_t axis = 0; axis < x.shape.size(); ++axis) {
      const int64_t count = bounds.count[axis];
      const int64_t step = count == 1 ? 1 : bounds.step[axis];
      if (std::abs(step) != 1) refuse("a slice in steps");
      x = builder_.sliced(x, axis,
                          {.start = bounds.start[axis] - (step < 0 ? count - 1 : 0),
                           .count = count,
                           .is_reversed = step < 0});
    }
    return x;
  }

  View gather(const Node& node) {
    const std::optional<Counter> index = values_.counter_of(node.inputs[1]);
    if (!index) refuse("with anything but one known index, it");
    const View x = values_.view_of(node.inputs[0]);
    const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), x.shape.size());
    const int64_t start = index->start + (index->start < 0 ? x.shape[axis] : 0);
    const View row = builder_.sliced(x, axis, {.start = start, .count = 1, .advance = index->step});
    return builder_.reshaped(
        row, x.shape.slice(0, axis) + values_.shape_of(node.inputs[1]) + x.shape.from(axis + 1));
  }

  View concat(const Node& node) {
    const auto lead =
        std::ranges::find_if(node.inputs, [&](ValueId id) { return !module_.constant(id); });
    const Dims order = values_.view_of(lead == node.inputs.end() ? node.inputs[0] : *lead).order;
    std::vector<View> parts;
    for (const ValueId id : node.inputs) {
      if (values_.shape_of(id).elements() > 0) parts.push_back(values_.view_in_order(id, order));
    }
    return builder_.joined(parts, resolve_axis(node.attributes.integer("axis", 0), order.size()),
                           order);
  }

  static double filler_of(const ops::Query& pad) {
    return pad.data(2) && pad.data(2)->size() == 1 ? scalar_of<double>(*pad.data(2)) : 0;
  }

  View pad(View x, const ops::Query& query) {
    const std::string_view mode = query.attributes().text("mode", "constant");
    const auto [before, after] = ops::padding(query);
    for (int64_t axis = 0; axis < x.shape.size(); ++axis) {
      if (before[axis] < 0 || after[axis] < 0) refuse("negative padding");
      const int64_t size = x.shape[axis];
      const auto border = [&](int64_t count, int64_t start, int64_t edge) {
        if (mode == "reflect" && count < size)
          return builder_.sliced(x, axis, {.start = start, .count = count, .is_reversed = true});
        if (mode == "edge")
          return builder_.repeated(builder_.sliced(x, axis, {.start = edge, .count = 1}), axis,
                                   count);
        if (mode != "constant") refuse("padding in mode " + in_quotes(mode));
        Shape shape = x.shape;
        shape[axis] = count;
        return builder_.constant(broadcast_to(Tensor::scalar(filler_of(query)), shape), x.order);
      };
      std::vector<View> parts;
      if (before[axis] > 0) parts.push_back(border(before[axis], 1, 0));
      parts.push_back(x);
      if (after[axis] > 0) parts.push_back(border(after[axis], size - 1 - after[axis], size - 1));
      x = builder_.joined(parts, axis, x.order);
    }
    return x;
  }

  View upsample(View x, const ops::Query& query) {
    const Shape shape = ops::result_shape(query);
    const ir::Attributes& attributes = query.attributes();
    const std::string_view places = attributes.text("coordinate_transformation_mode", "half_pixel");
    const std::string_view rounding = attributes.text("nearest_mode", "round_prefer_floor");
    const bool repeats = places == "asymmetric"
                             ? rounding == "floor"
                             : places == "half_pixel" && rounding.starts_with("round");
    for (int64_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t times = shape[axis] / x.shape[axis];
      if (attributes.text("mode", "nearest") != "nearest" || !repeats ||
          ops::sampling(query, axis).scale != static_cast<double>(times)) {
        refuse("unless it repeats each element a whole number of times, it");
      }
      x = builder_.repeated(x, axis, times);
    }
    return x;
  }

  View convolution(View x, const ops::Query& query) {
    const Node& node = query.node();
    const Tensor& weights = *query.data(1);
    Window window = ops::window(node.attributes, x.shape.from(2), weights.shape().from(2));
    // Exporters spell uneven padding as a node of its own.
    const Node* maker = values_.producer(node.inputs[0]);
    if (maker && maker->op == Op::Pad && module_.shape(maker->inputs[0])) {
      const ops::Query pad(*maker, module_);
      const auto [before, after] = ops::padding(pad);
      if (pad.attributes().text("mode", "constant") == "constant" && filler_of(pad) == 0 &&
          before[0] + before[1] + after[0] + after[1] == 0) {
        x = values_.view_of(maker->inputs[0]);
        window.input = x.shape.from(2);
        for (int64_t axis = 0; axis < window.input.size(); ++axis) {
          window.before[axis] += before[axis + 2];
          window.after[axis] += after[axis + 2];
        }
      }
    }
    return builder_.convolved(x, window, weights, bias_of(query), node.output());
  }

  static std::vector<double> bias_of(const ops::Query& query) {
    return query.has(2) ? query.data(2)->to_vector<double>() : std::vector<double>();
  }

  View transposed_convolution(const View& x, const ops::Query& query) {
    const Tensor& weights = *query.data(1);
    const Window window =
        ops::transposed_window(query.attributes(), x.shape.from(2), weights.shape().from(2));
    if (query.attributes().integer("group", 1) != 1 || window.dilations.elements() != 1)
      refuse("with groups or dilations, it");
    return builder_.deconvolved(x, window, weights, bias_of(query));
  }

  View dense(const View& x, const ops::Query& query) {
    const Tensor& weights = *query.data(1);
    const Shape shape =
        weights.rank() == 1 ? weights.shape() + Shape{1} : weights.shape().from(weights.rank() - 2);
    if (shape.elements() != weights.size()) refuse("a product with a batch of matrices");
    return builder_.reshaped(
        builder_.multiplied(x, reshaped(weights, shape), query.node().output()),
        ops::result_shape(query));
  }

  View pool(const View& x, const Node& node) {
    const Window window = ops::pool_window(node.attributes, x.shape);
    if (window.kernel.elements() > kLargestPool) refuse("so large a window");
    const View means = builder_.pooled(x, window, node.op == Op::MaxPool);
    if (node.op == Op::MaxPool) return means;
    // Windows at the border have fewer elements than the pool divides by.
    std::vector<double> gains;
    Dims place = Dims::filled(window.output.size(), 0);
    do {
      const int64_t taps =
          ops::averaged_taps(window, place, node.attributes.flag("count_include_pad"));
      gains.push_back(static_cast<double>(window.kernel.elements()) / static_cast<double>(taps));
    } while (advance(place, window.output));
    if (std::ranges::max(gains) == 1) return means;
    const View factors =
        builder_.constant(Tensor::of(Shape{1, 1} + window.output, gains), means.order);
    return builder_.combined(means, factors, {.multiplies = true});
  }

  View reduction(const View& x, const ops::Query& query) {
    const Op op = query.node().op;
    const Dims axes = ops::reduced_axes(query);
    const int64_t count = permuted(x.shape, axes).elements();
    if (count > kLargestPool) refuse("so long a sum");
    const double gain = op == Op::ReduceMean ? 1 / static_cast<double>(count) : 1;
    return builder_.reshaped(builder_.reduced(x, axes, op == Op::ReduceMax, gain),
                             ops::result_shape(query));
  }

  View softmax(const View& x, int64_t axis) {
    const View rows = builder_.with_innermost(x, axis);
    return builder_.add(Softmax{x.shape[axis]}, {rows}, x.shape, rows.order);
  }

  ValueMap& values_;
  const ir::Module& module_;
  NetworkBuilder& builder_;
};

}  // namespace

void lower_operator(ValueMap& values, const Node& node) { OperatorLowering(values).run(node); }

}  // namespace narrowcast::integer
