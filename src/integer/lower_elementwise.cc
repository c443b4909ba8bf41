#include "integer/lower_node.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

class ElementwiseLowering {
 public:
  explicit ElementwiseLowering(ValueMap& values)
      : values_(values), module_(values.module()), builder_(values.builder()) {}

  void run(const Node& node) {
    const ValueId result = node.output();
    const bool widens = node.op == Op::Cast && is_float(module_.dtype(result));
    if (widens && values_.function_of(node.inputs[0]).nodes.empty())
      return values_.define(result, values_.view_of(node.inputs[0]));
    const bool is_binary = node.inputs.size() == 2 && is_float(module_.dtype(result));
    if (is_binary && fuse_constant(node)) return;
    if (const std::optional<Function> function = function_of(node)) {
      values_.define(result, *function);
      return;
    }
    if (!is_binary || (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Mul)) refuse();
    const View first = values_.view_of(node.inputs[0]);
    const View second = values_.view_of(node.inputs[1]);
    values_.define(result,
                   builder_.combined(
                       first, second,
                       {.multiplies = node.op == Op::Mul,
                        .negated = node.op == Op::Sub ? std::optional<size_t>(1) : std::nullopt}));
  }

 private:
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
      const Function operand = values_.function_of(id);
      if (function.argument != kAbsent && function.argument != operand.argument)
        return std::nullopt;
      function.argument = operand.argument;
      function.include(operand);
    }
    if (!values_.has_view(function.argument) || rank > values_.shape_of(function.argument).size())
      return std::nullopt;
    function.nodes.push_back(&node);
    return function;
  }

  // A clamp, or a gain or a shift for each channel, costs nothing in the layer before.
  bool fuse_constant(const Node& node) {
    const size_t side = module_.constant(node.inputs[0]) ? 0 : 1;
    const Tensor* constant = module_.constant(node.inputs[side]);
    const ValueId other = node.inputs[1 - side];
    if (!constant || constant->rank() > values_.shape_of(other).size()) return false;
    if (constant->size() == 1 && !values_.has_view(other)) return false;
    const std::vector<double> values = constant->to_vector<double>();
    const bool is_affine = node.op == Op::Add || node.op == Op::Sub || node.op == Op::Mul;
    View x = values_.view_of(other);
    if (!is_affine) {
      const bool clamps =
          values.size() == 1 &&
          ((node.op == Op::Maximum && builder_.try_to_clamp(x, values[0], INFINITY)) ||
           (node.op == Op::Minimum && builder_.try_to_clamp(x, -INFINITY, values[0])));
      if (clamps) values_.define(node.output(), x);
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
    values_.define(node.output(), x);
    return true;
  }

  ValueMap& values_;
  const ir::Module& module_;
  NetworkBuilder& builder_;
};

}  // namespace

void lower_elementwise(ValueMap& values, const Node& node) {
  ElementwiseLowering(values).run(node);
}

}  // namespace narrowcast::integer
