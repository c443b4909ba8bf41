#include "properties/random_graph.h"

#include <cmath>

#include "base/errors.h"
#include "onnx_io/onnx_io.h"
#include "properties/motifs.h"
#include "reference/reference.h"
#include "rewrite/rewriter.h"

namespace narrowcast::test {
namespace {

constexpr int64_t kMostElements = 3000;
// Its square, summed over a row, still fits fp16.
constexpr double kLargestValue = 30;

void check_types(const Module& module) {
  ir::for_each_node(module.graph, [&](const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const DType dtype = module.dtype(node.inputs[i]);
      if (dtype != DType::kNone && !onnx_io::admits(node.op, i, dtype, module.opset)) {
        fail("ONNX does not allow the type");
      }
    }
  });
}

// Runs the graph as far as `value`, to learn its shape. Fails if it is of no use to go on from.
void settle(Module& module, ValueId value, const std::vector<Tensor>& inputs) {
  Module probe = module;
  ops::Builder(probe).add_output("y", value);
  ThreadPool pool(1);
  const Tensor result = reference::compile_precise(std::move(probe))->run(inputs, pool)[0];
  const auto is_modest = [](double element) { return std::abs(element) < kLargestValue; };
  if (result.size() > kMostElements || result.rank() > 6 ||
      !std::ranges::all_of(result.to_vector<double>(), is_modest)) {
    fail("the result is too large");
  }
  module.values[value].type.shape = result.shape();
}

void add_motif(Module& module, Dice& dice) {
  ops::Builder builder(module);
  const Term x{&builder, dice.one_in(5) ? dice.pick(dice.values) : dice.values.back()};
  const Motif motif = dice.pick(
      dice.pick({elementwise_motifs(), elementwise_motifs(), movement_motifs(), layer_motifs()}));
  const bool twice = dice.one_in(12);
  Dice again = dice;
  Term y = motif(dice, x);
  if (twice && again.inputs.size() == dice.inputs.size()) y = y + motif(again, x);
  check_types(module);
  settle(module, y.id, dice.inputs);
  dice.values.push_back(y.id);
}

// Makes some of the inputs' sizes dynamic, and infers every type again from what is left.
void forget_sizes(Module& module, Dice& dice) {
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    Port& port = module.inputs[i];
    Shape shape = dice.inputs[i].shape();
    for (int64_t& size : shape) size = dice.one_in(3) ? kDynamic : size;
    port.shape = module.values[module.graph.inputs[i]].type.shape = shape;
  }
  Rewriter::apply(module, [](Rewriter&, Node&) { return false; });
}

}  // namespace

RandomGraph random_graph(uint64_t seed) {
  Dice dice(seed);
  Module module{.opset = dice.pick({13, 17, 21})};
  ops::Builder builder(module);
  Shape shape;
  for (int64_t left = dice.between(1, 4); left > 0; --left) {
    const int64_t size = dice.size();
    shape.push_back(shape.elements() * size < kMostElements / 4 ? size : 1);
  }
  dice.values.push_back(dice.input(builder, dice.float_type(), shape).id);
  for (const int64_t count = dice.between(2, 12); std::ssize(dice.values) <= count;) {
    Module attempt = module;
    try {
      add_motif(attempt, dice);
      module = std::move(attempt);
    } catch (const Error&) {
      dice.inputs.resize(module.inputs.size());
    }
  }
  if (dice.flag()) forget_sizes(module, dice);
  for (const ValueId value : dice.values) {
    if (value == dice.values.back() || dice.one_in(5)) {
      builder.add_output("y" + std::to_string(module.outputs.size()), value);
    }
  }
  return {std::move(module), std::move(dice.inputs)};
}

}  // namespace narrowcast::test
