#include "integer/lower.h"

#include <fmt/format.h>

#include <numeric>

#include "base/errors.h"
#include "integer/lower_node.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

// Plans are measured with their loops unrolled, which takes over a megabyte for each round.
constexpr int64_t kMostRounds = 1024;

void check_port(const Port& port, bool is_input) {
  constexpr DType kWhole[] = {DType::kBool, DType::kU8,  DType::kI8,
                              DType::kI16,  DType::kI32, DType::kI64};
  constexpr int64_t kHighestRank = 6;
  const std::string name =
      fmt::format("{} {}", is_input ? "input" : "output", in_quotes(port.name));
  if (port.shape && port.shape->size() > kHighestRank)
    fail("{} has {} axes; expected at most {}", name, port.shape->size(), kHighestRank);
  if (port.dtype == DType::kF32 || port.dtype == DType::kF64) return;
  if (is_input && std::ranges::count(kWhole, port.dtype) > 0) return;
  fail("{} is {}; expected float32{}", name, name_of(port.dtype),
       is_input ? ", or integers such as uint8 or int16" : "");
}

class Lowering {
 public:
  explicit Lowering(const ir::Module& module)
      : module_(module),
        network_{.inputs = module.inputs, .outputs = module.outputs},
        builder_(network_),
        values_(module, builder_) {}

  Network run() {
    read_inputs();
    lower_graph(module_.graph);
    for (const Port& port : module_.outputs) check_port(port, false);
    std::vector<View> results;
    for (const ValueId id : module_.graph.outputs) {
      const View result = values_.view_of(id);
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
      values_.define(id, builder_.add(Input{port, has_planes ? shape[1] : 1}, {}, shape, order));
    }
  }

  // Whether a convolution or a pool reads it, perhaps after elementwise work or padding.
  bool is_image(ValueId id) const {
    for (const Node& node : module_.graph.nodes) {
      if (std::ranges::count(node.inputs, id) == 0) continue;
      constexpr Op kOnImages[] = {Op::Conv, Op::ConvTranspose, Op::MaxPool, Op::AveragePool};
      if (std::ranges::count(kOnImages, node.op) > 0) return true;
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
      } else if (!count_rounds(node)) {
        with_context(node.origin, [&] {
          (is_elementwise(node) ? lower_elementwise : lower_operator)(values_, node);
        });
      }
    }
  }

  // A layer that runs backwards finds its step from the loop's round.
  bool count_rounds(const Node& node) {
    if (node.op != Op::Add && node.op != Op::Sub) return false;
    const std::optional<Counter> a = values_.counter_of(node.inputs[0]);
    const std::optional<Counter> b = values_.counter_of(node.inputs[1]);
    if (!a || !b) return false;
    const int64_t sign = node.op == Op::Add ? 1 : -1;
    values_.define(node.output(),
                   Counter{a->start + (sign * b->start), a->step + (sign * b->step)});
    return true;
  }

  int64_t rounds_of(const Node& loop) const {
    const ir::Graph& body = loop.bodies[0];
    const auto holds = [&](ValueId condition) {
      const std::optional<Counter> known = values_.counter_of(condition);
      return condition == kAbsent || condition == body.inputs[1] || (known && known->start != 0);
    };
    const std::optional<Counter> rounds = values_.counter_of(loop.inputs[0]);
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
        const View first = values_.view_of(node.inputs[i]);
        View& state =
            states.emplace_back(builder_.add(Assign{}, {first}, first.shape, first.order));
        state.is_exclusive = false;
        values_.define(body.inputs[i], state);
      }
      values_.define(body.inputs[0], Counter{0, 1});
      builder_.enter_loop(rounds);
    });
    std::vector<View> results;
    values_.in_scope([&] {
      lower_graph(body);
      builder_.work_on(node.origin, kAbsent);
      with_context(node.origin, [&] { results = end_round(body, states, rounds); });
    });
    builder_.leave_loop();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kAbsent) values_.define(node.outputs[i], results[i]);
    }
  }

  // Returns the loop's results: its states, and then what it stacks.
  std::vector<View> end_round(const ir::Graph& body, const std::vector<View>& states,
                              int64_t rounds) {
    std::vector<View> results = states;
    std::vector<View> next;
    for (size_t i = 1; i < body.outputs.size(); ++i) {
      const View value = values_.view_of(body.outputs[i]);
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
  Network network_;
  NetworkBuilder builder_;
  ValueMap values_;
};

}  // namespace

Network lower(const ir::Module& module) { return Lowering(module).run(); }

}  // namespace narrowcast::integer
