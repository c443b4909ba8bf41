#include "narrowcast/error.h"
#include "ops/movement.h"
#include "ops/random.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "reference/reference.h"
#include "rewrite/rewriter.h"
#include "tensor/paging.h"
#include "tensor/reader.h"

namespace narrowcast::passes {
namespace {

// How much larger than its operands a folded constant may be.
struct Allowance {
  int64_t factor;
  int64_t bytes;
  bool dequantizes;
};

using Pinned = FunctionRef<bool(const Node&)>;

void make_constant(Module& module, ValueId id, const Tensor& tensor) {
  if (id == kAbsent) return;
  module.values[id].type = {tensor.dtype(), tensor.shape()};
  module.values[id].constant = tensor;
}

bool evaluate(Rewriter& rw, const Node& node, const Allowance& allowance) {
  if (!ops::definition(node.op).infer || node.outputs.empty() || ops::draws_noise(node.op))
    return false;
  Module& module = rw.module();
  std::vector<const Tensor*> operands;
  int64_t operand_bytes = 0;
  for (const ValueId input : node.inputs) {
    operands.push_back(module.constant(input));
    if (input == kAbsent) continue;
    if (!operands.back()) return false;
    operand_bytes += operands.back()->bytes();
  }
  const bool dequantizes = node.op == Op::Dequantize || node.op == Op::DequantizeLinear;
  if (dequantizes && !allowance.dequantizes) return false;
  const ir::Type type = rw.infer(node)[0];
  const int64_t most_bytes = std::max(allowance.factor * operand_bytes, allowance.bytes);
  if (is_container(type.dtype)) return false;  // Constants are tensors.
  if (!type.shape || type.shape->elements() * size_of(type.dtype) > most_bytes) return false;

  ThreadPool pool(1);
  std::vector<Tensor> results(node.outputs.size());
  try {
    reference::kernel_for(node.op)({node, operands, results, pool});
  } catch (const Error&) {
    return false;  // It is an error only if a run reaches the node.
  }
  // Where the values decide the shape, as NonZero's do, only now is it known.
  if (results[0].bytes() > most_bytes) return false;
  for (size_t i = 0; i < results.size(); ++i) make_constant(module, node.outputs[i], results[i]);
  return true;
}

// Weights that are decoded in steps would otherwise all be held once for each step.
void drop_operands(Rewriter& rw, const Node& folded) {
  for (const ValueId input : folded.inputs) {
    if (input == kAbsent || rw.uses(input) != 1) continue;
    release_pages(std::exchange(rw.module().values[input].constant, {}));
  }
}

// The result of a Shape node as far as it is known, with kDynamic for the rest.
std::optional<Dims> known_sizes(const Module& module, const Node& shape_node) {
  const std::optional<Shape>& shape = module.shape(shape_node.inputs[0]);
  if (!shape) return std::nullopt;
  return ops::reported_dimensions(shape_node.attributes, *shape);
}

std::optional<Tensor> static_size(const Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  if (node.op == Op::Size) {
    const int64_t count = ops::Query(node, module).size(0);
    if (count != kDynamic) return Tensor::scalar(count);
  } else if (node.op == Op::Shape) {
    const std::optional<Dims> sizes = known_sizes(module, node);
    if (sizes && !sizes->contains(kDynamic)) {
      return Tensor::of({sizes->size()}, ir::Ints(sizes->begin(), sizes->end()));
    }
  } else if (node.op == Op::Gather) {
    const Node* source = rw.producer(node.inputs[0], Op::Shape);
    const Tensor* index = module.constant(node.inputs[1]);
    const std::optional<Dims> sizes = source ? known_sizes(module, *source) : std::nullopt;
    if (!sizes || !index || index->size() != 1) return std::nullopt;
    auto axis = scalar_of<int64_t>(*index);
    if (axis < 0) axis += sizes->size();
    if (axis >= 0 && axis < sizes->size() && (*sizes)[axis] != kDynamic) {
      return Tensor::of(index->shape(), ir::Ints{(*sizes)[axis]});
    }
  }
  return std::nullopt;
}

bool changes_nothing(const Module& module, const Node& node) {
  return node.op == Op::Identity ||
         (node.op == Op::Cast &&
          node.attributes.dtype("to", DType::kNone) == module.dtype(node.inputs[0]));
}

bool inline_branch(Rewriter& rw, Node& node) {
  const Tensor* condition = node.op == Op::If ? rw.module().constant(node.inputs[0]) : nullptr;
  if (!condition) return false;
  const ValueIds results = rw.splice(node.bodies[scalar_of<bool>(*condition) ? 0 : 1]);
  for (size_t i = 0; i < node.outputs.size(); ++i) rw.replace(node.outputs[i], results[i]);
  return true;
}

// move(widen(weights)) becomes widen(move(weights)), whose inner part can be folded or is small.
bool move_before_widening(Rewriter& rw, Node& node, const Allowance& allowance, Pinned pinned) {
  Module& module = rw.module();
  if (ops::definition(node.op).role != ops::Role::kMovement || node.outputs.size() != 1) {
    return false;
  }
  const Node* cast = rw.producer(node.inputs[0], Op::Cast);
  const DType wide = module.dtype(node.inputs[0]);
  const auto is_data = [&](ValueId input) { return module.dtype(input) == wide; };
  if (!cast || !is_half(module.dtype(cast->inputs[0])) || !module.constant(cast->inputs[0]) ||
      !is_float(wide) || std::ranges::count_if(node.inputs, is_data) != 1 || pinned(*cast)) {
    return false;
  }
  const ValueId result = node.output();
  const ValueId moved = module.add({});
  node.inputs[0] = cast->inputs[0];
  node.outputs = {moved};
  if (!evaluate(rw, node, allowance)) rw.emit(std::move(node));
  const Node widening{Op::Cast, {moved}, {result}, {{"to", ir::number_of(wide)}}};
  if (!evaluate(rw, widening, allowance)) rw.emit(widening);
  return true;
}

void fold(Module& module, const Allowance& allowance, Pinned pinned) {
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (pinned(node)) return false;
    if (changes_nothing(module, node)) {
      rw.replace(node.output(), node.inputs[0]);
      return true;
    }
    if (const std::optional<Tensor> size = static_size(rw, node)) {
      make_constant(module, node.output(), *size);
      return true;
    }
    if (evaluate(rw, node, allowance)) {
      drop_operands(rw, node);
      return true;
    }
    return inline_branch(rw, node) || move_before_widening(rw, node, allowance, pinned);
  });
}

}  // namespace

void fold_constants(Module& module) {
  fold_constants_except(module, [](const Node&) { return false; });
}

void fold_constants_except(Module& module, FunctionRef<bool(const Node&)> pinned) {
  fold_constants_up_to(module, 256, pinned);
}

void fold_constants_up_to(Module& module, int64_t bytes, FunctionRef<bool(const Node&)> pinned) {
  fold(module, {.factor = 1, .bytes = bytes, .dequantizes = false}, pinned);
}

void fold_constants_eagerly(Module& module) {
  fold(module, {.factor = 4, .bytes = 1 << 20, .dequantizes = true},
       [](const Node&) { return false; });
}

}  // namespace narrowcast::passes
