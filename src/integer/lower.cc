#include "integer/lower.h"

#include <numeric>

#include "base/errors.h"
#include "integer/function.h"
#include "integer/network_builder.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/registry.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

using ir::kAbsent;
using ir::Node;
using ir::Op;
using ir::ValueId;

// Sums of that many 16-bit codes still fit in 32 bits.
constexpr int64_t kLargestPool = 1 << 15;
constexpr int64_t kMostRounds = 4096;

// An integer that follows a loop's round.
struct Counter {
  int64_t start = 0;
  int64_t step = 0;
};

void check_port(const Port& port, bool is_input) {
  constexpr DType kWhole[] = {DType::kU8, DType::kI8, DType::kI16, DType::kI32, DType::kI64};
  if (port.dtype == DType::kF32 || port.dtype == DType::kF64) return;
  if (is_input && std::ranges::count(kWhole, port.dtype) > 0) return;
  fail("{} {} is {}; expected float32{}", is_input ? "input" : "output", in_quotes(port.name),
       name_of(port.dtype), is_input ? ", or integers such as uint8 or int16" : "");
}

class Lowering {
 public:
  explicit Lowering(const ir::Module& module)
      : module_(module),
        uses_(ir::count_uses(module)),
        producers_(ir::find_producers(module)),
        network_{.inputs = module.inputs, .outputs = module.outputs},
        builder_(network_) {}

  Network run() {
    read_inputs();
    lower_graph(module_.graph);
    for (const Port& port : module_.outputs) check_port(port, false);
    std::vector<View> results;
    for (const ValueId id : module_.graph.outputs) {
      const View result = view_of(id);
      results.push_back(builder_.arranged(result, Dims::range(0, result.shape.size())));
    }
    for (size_t port = 0; port < results.size(); ++port)
      builder_.add_into(Output{port}, results[port], results[port]);
    remove_dead_layers(network_);
    return std::move(network_);
  }

 private:
  // The largest comes last, so that it can be read a line at a time as the next layers need it.
  void read_inputs() {
    std::vector<size_t> ports(module_.inputs.size());
    std::iota(ports.begin(), ports.end(), 0);
    const auto shape_at = [&](size_t port) { return module_.inputs[port].shape.value_or(Shape{}); };
    std::ranges::stable_sort(ports, {}, [&](size_t port) { return shape_at(port).elements(); });
    for (const size_t port : ports) {
      const ValueId id = module_.graph.inputs[port];
      const Shape shape = shape_at(port);
      builder_.work_on("input " + in_quotes(module_.inputs[port].name), id);
      check_port(module_.inputs[port], true);
      const bool has_planes = shape.size() > 2 && shape[0] == 1 && is_image(id);
      const Dims order = has_planes ? axis_last(shape.size(), 1) : Dims::range(0, shape.size());
      define(id, builder_.add(Input{port, has_planes ? shape[1] : 1}, {}, shape, order));
    }
  }

  // Whether a convolution or a pool reads it, perhaps after elementwise work or padding.
  bool is_image(ValueId id) const {
    for (const Node& node : module_.graph.nodes) {
      if (std::ranges::count(node.inputs, id) == 0) continue;
      if (node.op == Op::Conv || node.op == Op::MaxPool || node.op == Op::AveragePool) return true;
      if (!is_elementwise(node) && node.op != Op::Pad) return false;
      id = node.output();
    }
    return false;
  }

  void lower_graph(const ir::Graph& graph) {
    for (const Node& node : graph.nodes) {
      builder_.work_on(node.origin, node.output());
      if (node.op == Op::Loop) {
        loop(node);
      } else {
        with_context(node.origin, [&] { lower_node(node); });
      }
    }
  }

  void lower_node(const Node& node) {
    if (count_rounds(node)) return;
    if (is_elementwise(node)) return elementwise(node);
    if (node.output(1) != kAbsent && uses_[node.output(1)] > 0) refuse();
    // Stand-ins with the operands' shapes let the operators' own rules read their attributes.
    std::deque<Tensor> stand_ins;
    std::vector<const Tensor*> operands;
    for (const ValueId id : node.inputs) {
      const bool is_known = id == kAbsent || module_.constant(id);
      operands.push_back(is_known ? module_.constant(id)
                                  : &stand_ins.emplace_back(broadcast_to(
                                        Tensor::zeros(module_.dtype(id), {}), shape_of(id))));
    }
    define(node.output(), layers_for(ops::Query(node, operands)));
  }

  [[noreturn]] static void refuse(std::string_view what = "it") {
    fail("{} cannot be computed in integers alone; docs/devices.md lists what can", what);
  }

  View layers_for(const ops::Query& query) {
    const Node& node = query.node();
    if (node.op == Op::Concat) return concat(node);
    if (node.op == Op::Gather) return gather(node);
    if (node.op == Op::Require && module_.constant(node.inputs[1]) &&
        std::ranges::count(query.data(1)->to_vector<int32_t>(), 0) == 0) {
      return view_of(node.inputs[0]);
    }
    if (!node.bodies.empty() || node.inputs.empty()) refuse();
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      if (query.has(i) && !module_.constant(node.inputs[i]))
        refuse(fmt::format("with operand {} not constant, it", i));
    }
    const View x = view_of(node.inputs[0]);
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

  void define(ValueId id, View view) {
    if (view.is_exclusive) builder_.name(view, id);
    view.is_exclusive &= uses_[id] == 1;
    views_[id] = view;
  }

  Shape shape_of(ValueId id) const {
    if (const Tensor* constant = module_.constant(id)) return constant->shape();
    if (counters_.contains(id)) return {};
    const auto function = functions_.find(id);
    const auto view = views_.find(function == functions_.end() ? id : function->second.argument);
    if (view == views_.end()) refuse();
    return view->second.shape;
  }

  // A function gets its table only when something else than a function reads it.
  View view_of(ValueId id) {
    if (const Tensor* constant = module_.constant(id))
      return builder_.constant(*constant, Dims::range(0, constant->rank()));
    if (const auto function = functions_.find(id);
        function != functions_.end() && !views_.contains(id)) {
      const View x = views_.at(function->second.argument);
      NetworkBuilder apart = builder_;
      apart.work_on(producers_[id]->origin, id);
      define(id, apart.add(function->second.table(module_), {x}, x.shape, x.order));
    }
    if (!views_.contains(id)) refuse();
    return views_.at(id);
  }

  View view_in_order(ValueId id, const Dims& order) {
    const Tensor* constant = module_.constant(id);
    return constant ? builder_.constant(*constant, order) : view_of(id);
  }

  void elementwise(const Node& node) {
    const ValueId result = node.output();
    const bool widens = node.op == Op::Cast && is_float(module_.dtype(result));
    if (widens && !functions_.contains(node.inputs[0]))
      return define(result, view_of(node.inputs[0]));
    const bool is_binary = node.inputs.size() == 2 && is_float(module_.dtype(result));
    if (is_binary && fuse_constant(node)) return;
    if (const std::optional<Function> function = function_of(node)) {
      functions_[result] = *function;
      return;
    }
    if (!is_binary || (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Mul)) refuse();
    const View first = view_of(node.inputs[0]);
    const View second = view_of(node.inputs[1]);
    define(result, builder_.combined(
                       first, second,
                       {.multiplies = node.op == Op::Mul,
                        .negated = node.op == Op::Sub ? std::optional<size_t>(1) : std::nullopt}));
  }

  std::optional<Function> function_of(const Node& node) const {
    Function function;
    int64_t rank = 0;
    for (const ValueId id : node.inputs) {
      if (id == kAbsent) continue;
      if (const Tensor* constant = module_.constant(id)) {
        if (constant->size() != 1) return std::nullopt;
        rank = std::max(rank, constant->rank());
        continue;
      }
      const Function operand = functions_.contains(id) ? functions_.at(id) : Function{id};
      if (function.argument != kAbsent && function.argument != operand.argument)
        return std::nullopt;
      function.argument = operand.argument;
      function.include(operand);
    }
    if (!views_.contains(function.argument) || rank > shape_of(function.argument).size())
      return std::nullopt;
    function.nodes.push_back(&node);
    return function;
  }

  // A clamp, or a gain or a shift for each channel, costs nothing in the layer before.
  bool fuse_constant(const Node& node) {
    const size_t side = module_.constant(node.inputs[0]) ? 0 : 1;
    const Tensor* constant = module_.constant(node.inputs[side]);
    const ValueId other = node.inputs[1 - side];
    if (!constant || constant->rank() > shape_of(other).size()) return false;
    if (constant->size() == 1 && !views_.contains(other)) return false;
    const std::vector<double> values = constant->to_vector<double>();
    const bool is_affine = node.op == Op::Add || node.op == Op::Sub || node.op == Op::Mul;
    View x = view_of(other);
    if (!is_affine) {
      const bool clamps =
          values.size() == 1 &&
          ((node.op == Op::Maximum && builder_.try_to_clamp(x, values[0], INFINITY)) ||
           (node.op == Op::Minimum && builder_.try_to_clamp(x, -INFINITY, values[0])));
      if (clamps) define(node.output(), x);
      return clamps;
    }
    if (broadcast_shapes(x.shape, constant->shape()) != x.shape ||
        std::ranges::count(constant->shape(), 1) + 1 < constant->rank() ||
        x.along_broadcast(constant->shape()).value_or(Axis{}).inner != 1) {
      return false;
    }
    std::vector gain(values.size(), node.op == Op::Sub && side == 0 ? -1.0 : 1.0);
    std::vector shift(values.size(), 0.0);
    (node.op == Op::Mul ? gain : shift) = values;
    for (double& value : shift) value *= node.op == Op::Sub && side == 1 ? -1 : 1;
    if (!builder_.try_to_scale(x, gain, shift)) {
      if (values.size() == 1) return false;
      x = builder_.made_scalable(x, std::ssize(values));
      builder_.try_to_scale(x, gain, shift);
    }
    define(node.output(), x);
    return true;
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
    const std::optional<Counter> index = counter_of(node.inputs[1]);
    if (!index) refuse("with anything but one known index, it");
    const View x = view_of(node.inputs[0]);
    const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), x.shape.size());
    const int64_t start = index->start + (index->start < 0 ? x.shape[axis] : 0);
    const View row = builder_.sliced(x, axis, {.start = start, .count = 1, .advance = index->step});
    return builder_.reshaped(
        row, x.shape.slice(0, axis) + shape_of(node.inputs[1]) + x.shape.from(axis + 1));
  }

  View concat(const Node& node) {
    const auto lead =
        std::ranges::find_if(node.inputs, [&](ValueId id) { return !module_.constant(id); });
    const Dims order = view_of(lead == node.inputs.end() ? node.inputs[0] : *lead).order;
    std::vector<View> parts;
    for (const ValueId id : node.inputs) {
      if (shape_of(id).elements() > 0) parts.push_back(view_in_order(id, order));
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
      const auto border = [&](int64_t count, int64_t start) {
        if (mode == "reflect" && count < size)
          return builder_.sliced(x, axis, {.start = start, .count = count, .is_reversed = true});
        if (mode != "constant") refuse("padding in mode " + in_quotes(mode));
        Shape shape = x.shape;
        shape[axis] = count;
        return builder_.constant(broadcast_to(Tensor::scalar(filler_of(query)), shape), x.order);
      };
      std::vector<View> parts;
      if (before[axis] > 0) parts.push_back(border(before[axis], 1));
      parts.push_back(x);
      if (after[axis] > 0) parts.push_back(border(after[axis], size - 1 - after[axis]));
      x = builder_.joined(parts, axis, x.order);
    }
    return x;
  }

  // Each element is joined with copies of itself.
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
      if (times == 1) continue;
      const Axis along = x.along(axis);
      x = builder_.add(Concat{along.outer * along.length}, std::vector(times, x),
                       shape.slice(0, axis + 1) + x.shape.from(axis + 1), x.order);
    }
    return x;
  }

  View convolution(View x, const ops::Query& query) {
    const Node& node = query.node();
    const Tensor& weights = *query.data(1);
    Window window = ops::window(node.attributes, x.shape.from(2), weights.shape().from(2));
    // Exporters spell uneven padding as a node of its own.
    const Node* maker = producers_[node.inputs[0]];
    if (maker && maker->op == Op::Pad && module_.shape(maker->inputs[0])) {
      const ops::Query pad(*maker, module_);
      const auto [before, after] = ops::padding(pad);
      if (pad.attributes().text("mode", "constant") == "constant" && filler_of(pad) == 0 &&
          before[0] + before[1] + after[0] + after[1] == 0) {
        x = view_of(maker->inputs[0]);
        window.input = x.shape.from(2);
        for (int64_t axis = 0; axis < window.input.size(); ++axis) {
          window.before[axis] += before[axis + 2];
          window.after[axis] += after[axis + 2];
        }
      }
    }
    return builder_.convolved(
        x, window, weights,
        query.has(2) ? query.data(2)->to_vector<double>() : std::vector<double>(), node.output());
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
    Dims order = x.order;
    std::stable_partition(order.begin(), order.end(), [&](int64_t other) { return other != axis; });
    return builder_.add(Softmax{x.shape[axis]}, {builder_.arranged(x, order)}, x.shape, order);
  }

  std::optional<Counter> counter_of(ValueId id) const {
    if (counters_.contains(id)) return counters_.at(id);
    const Tensor* constant = module_.constant(id);
    if (!constant || constant->size() != 1 || is_float(constant->dtype())) return std::nullopt;
    return Counter{scalar_of<int64_t>(*constant)};
  }

  // A layer that runs backwards finds its step from the loop's round.
  bool count_rounds(const Node& node) {
    if (node.op != Op::Add && node.op != Op::Sub) return false;
    const std::optional<Counter> a = counter_of(node.inputs[0]);
    const std::optional<Counter> b = counter_of(node.inputs[1]);
    if (!a || !b) return false;
    const int64_t sign = node.op == Op::Add ? 1 : -1;
    counters_[node.output()] = {a->start + (sign * b->start), a->step + (sign * b->step)};
    return true;
  }

  int64_t rounds_of(const Node& loop) const {
    const ir::Graph& body = loop.bodies[0];
    const auto holds = [&](ValueId condition) {
      const std::optional<Counter> known = counter_of(condition);
      return condition == kAbsent || condition == body.inputs[1] || (known && known->start != 0);
    };
    const std::optional<Counter> rounds = counter_of(loop.inputs[0]);
    if (!rounds || rounds->start < 1 || !holds(loop.input(1)) || !holds(body.outputs[0]))
      refuse("unless its number of rounds is known, it");
    if (rounds->start > kMostRounds)
      fail("it has {} steps; expected at most {}, so give it as a stream", rounds->start,
           kMostRounds);
    return rounds->start;
  }

  void loop(const Node& node) {
    const ir::Graph& body = node.bodies[0];
    int64_t rounds = 0;
    std::vector<View> states;
    with_context(node.origin, [&] {
      rounds = rounds_of(node);
      for (size_t i = 2; i < body.inputs.size(); ++i) {
        const View first = view_of(node.inputs[i]);
        View& state =
            states.emplace_back(builder_.add(Assign{}, {first}, first.shape, first.order));
        state.is_exclusive = false;
        define(body.inputs[i], state);
      }
      counters_[body.inputs[0]] = {0, 1};
      builder_.enter_loop(rounds);
    });
    // A table that the loop computes is of no use after it.
    const auto outside = views_;
    lower_graph(body);
    builder_.work_on(node.origin, kAbsent);
    std::vector<View> results;
    with_context(node.origin, [&] { results = end_round(body, states, rounds); });
    builder_.leave_loop();
    views_ = outside;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kAbsent) define(node.outputs[i], results[i]);
    }
  }

  // Returns the loop's results: its states, and then what it stacks.
  std::vector<View> end_round(const ir::Graph& body, const std::vector<View>& states,
                              int64_t rounds) {
    std::vector<View> results = states;
    std::vector<View> next;
    for (size_t i = 1; i < body.outputs.size(); ++i) {
      const View value = view_of(body.outputs[i]);
      if (i <= states.size()) {
        if (value.shape != states[i - 1].shape) refuse("with a state that changes its shape, it");
        next.push_back(builder_.arranged(value, states[i - 1].order));
        continue;
      }
      Dims order{0};
      for (const int64_t axis : value.order) order.push_back(axis + 1);
      results.push_back(builder_.add(Stack{}, {value}, Shape{rounds} + value.shape, order));
    }
    for (size_t i = 0; i < states.size(); ++i) {
      if (next[i].buffer == states[i].buffer) continue;
      if (std::ranges::count(std::span(states).first(i), next[i].buffer, &View::buffer) > 0)
        refuse("with one state that becomes another, it");
      builder_.add_into(Assign{}, next[i], states[i]);
    }
    return results;
  }

  const ir::Module& module_;
  const std::vector<int> uses_;
  const std::vector<const Node*> producers_;
  Network network_;
  NetworkBuilder builder_;
  std::map<ValueId, View> views_;
  std::map<ValueId, Function> functions_;
  std::map<ValueId, Counter> counters_;
};

}  // namespace

Network lower(const ir::Module& module) { return Lowering(module).run(); }

}  // namespace narrowcast::integer
