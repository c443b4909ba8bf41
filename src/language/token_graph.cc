#include "language/token_graph.h"

#include "backends/cpu/fusions.h"
#include "base/errors.h"
#include "ir/equality.h"
#include "language/attention_cut.h"
#include "language/ports.h"
#include "ops/rotation.h"
#include "passes/matching.h"
#include "passes/passes.h"
#include "rewrite/expand.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

// Weights of 16 bits stay so in memory.
bool widens_weights(const Module& module, const Node& node) {
  constexpr int64_t kFewestWeights = 4096;
  const Tensor* source = node.op == Op::Cast ? module.constant(node.inputs[0]) : nullptr;
  return source && is_half(source->dtype()) && source->rank() == 2 &&
         source->size() >= kFewestWeights;
}

// Some exports count positions from the cache's length. Returns the operand of `node`, if it turns
// that count into a float or looks it up in a table.
std::optional<size_t> reads_count(const Module& module, const Node& node, int64_t past) {
  const bool is_cast = node.op == Op::Cast && is_float(node.attributes.dtype("to", DType::kNone));
  if (!is_cast && (node.op != Op::Gather || !is_float(module.dtype(node.inputs[0]))))
    return std::nullopt;
  const size_t operand = is_cast ? 0 : 1;
  const Tensor* count = module.constant(node.inputs[operand]);
  const bool matches = count && count->dtype() == DType::kI64 && count->size() == 1 &&
                       scalar_of<int64_t>(*count) == past;
  return matches ? std::optional(operand) : std::nullopt;
}

void add_position_input(Module& module, int64_t past) {
  const ValueId position = ops::Builder(module).add_input({"position", DType::kI64, Shape{1}});
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (const std::optional<size_t> operand = reads_count(module, node, past)) {
      const ir::Ints ones(module.constant(node.inputs[*operand])->rank(), 1);
      node.inputs[*operand] = rw.add(Op::Reshape, {position, rw.ints(ones)});
    }
    return false;
  });
}

// For one token that has `past` before it.
Module specialized(Module module, const DecoderPorts& ports, int64_t past, bool checks_heads) {
  constexpr int64_t kLargestMask = 256 << 20;
  const ValueIds inputs = module.graph.inputs;
  const std::vector<Port> declared = module.inputs;
  ValueIds caches;
  for (const size_t i : ports.caches) {
    const Shape shape = declared[i].shape.value_or(Shape{});
    module.values[caches.emplace_back(inputs[i])].type.shape = {1, shape[1], past, shape[3]};
  }
  if (ports.mask) {
    const DType dtype = declared[*ports.mask].dtype;
    ir::Value& mask = module.values[inputs[*ports.mask]];
    mask.constant = broadcast_to(Tensor::scalar(1).contiguous(dtype), {1, past + 1});
    mask.type.shape = mask.constant.shape();
  }
  module.graph.inputs.clear();
  module.inputs.clear();
  for (const std::optional<size_t> i : {std::optional(ports.tokens), ports.positions}) {
    if (!i) continue;
    module.values[module.graph.inputs.emplace_back(inputs[*i])].type.shape = {1, 1};
    module.inputs.push_back({declared[*i].name, declared[*i].dtype, Shape{1, 1}});
  }
  passes::fold_constants_up_to(module, kLargestMask, [&](const Node& node) {
    return widens_weights(module, node) || (!ports.positions && reads_count(module, node, past));
  });
  if (!ports.positions) add_position_input(module, past);
  cut_attention(module, caches, checks_heads);
  eliminate_dead_code(module);
  for (const Node& node : module.graph.nodes) {
    if (!node.bodies.empty()) fail("{} branches or loops", node.origin);
    if (std::ranges::find_first_of(node.inputs, caches) != node.inputs.end())
      fail("{} reads the cache, but not for an attention that is recognised", node.origin);
  }
  return module;
}

bool take_linear(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  const Shape rows = module.shape(node.inputs[0]).value_or(Shape{});
  if (module.rank(node.inputs[1]) != 2 || rows.empty() || rows.elements() != rows.back())
    return false;
  LinearPlan plan{node.output()};
  if (const auto blocks = cpu::find_block_weights(rw, node.inputs[1])) {
    plan.weights = *blocks;
  } else if (const auto weights = cpu::find_weights(rw, node.inputs[1]);
             weights && weights->scales_along(1)) {
    plan.weights = *weights;
  } else {
    return false;
  }
  rw.emit({Op::FusedProduct, {node.inputs[0]}, node.outputs, {}, {}, {}, {}, std::move(plan)});
  return true;
}

bool take_bias(Rewriter& rw, const Node& add, ValueId sums, ValueId operand) {
  const Node* product = rw.sole_producer(sums, Op::FusedProduct);
  const auto* plan = product ? std::any_cast<LinearPlan>(&product->plan) : nullptr;
  const Tensor bias = plan ? passes::small_constant(rw, operand) : Tensor{};
  if (!bias || !plan->bias.empty() ||
      bias.shape() != Shape{rw.module().shape(sums).value_or(Shape{}).elements()}) {
    return false;
  }
  Node fused = *product;
  std::any_cast<LinearPlan&>(fused.plan).bias = bias.to_vector<float>();
  fused.outputs = add.outputs;
  rw.emit(std::move(fused));
  return true;
}

bool take_lookup(Rewriter& rw, const Node& gather) {
  const Module& module = rw.module();
  const auto table = passes::find_quantized_weights(rw, gather.inputs[0]);
  if (!table || !table->has_blocks() || table->codes.rank() != 2 || table->axis != 1 ||
      table->zero_points || gather.attributes.integer("axis", 0) != 0 ||
      module.dtype(gather.output()) != DType::kF32 ||
      !passes::is_single(module, gather.inputs[1])) {
    return false;
  }
  rw.emit({.op = Op::FusedProduct,
           .inputs = {rw.cast(gather.inputs[1], DType::kI64)},
           .outputs = gather.outputs,
           .plan = LookupPlan{*table}});
  return true;
}

void take_factors(Rewriter& rw, Node& rotate) {
  if (rotate.attributes.has(kRotationFactors)) return;
  const Module& module = rw.module();
  const Shape length{ops::rotation_length(rotate)};
  const Node* scaling = rw.producer(rotate.inputs[0], Op::Mul);
  const Tensor* factors = scaling ? module.constant(scaling->inputs[1]) : nullptr;
  const bool fits = factors && factors->shape() == length &&
                    module.shape(scaling->inputs[0]) == module.shape(scaling->output());
  if (fits) rotate.inputs[0] = scaling->inputs[0];
  rotate.attributes.set(kRotationFactors,
                        fits ? *factors : broadcast_to(Tensor::scalar(1.0F), length));
}

void take_weights(Module& module) {
  Rewriter::apply(module, [](Rewriter& rw, Node& node) {
    if (node.op == Op::Rotate) take_factors(rw, node);
    if (node.op == Op::MatMul) return take_linear(rw, node);
    if (node.op == Op::Gather) return take_lookup(rw, node);
    return node.op == Op::Add && (take_bias(rw, node, node.inputs[0], node.inputs[1]) ||
                                  take_bias(rw, node, node.inputs[1], node.inputs[0]));
  });
}

}  // namespace

Module token_graph(Module decoder, int64_t context) {
  constexpr int64_t kShortPast = 13;  // No size that a model is likely to have.
  const DecoderPorts ports(decoder);
  keep_only_logits(decoder);
  passes::fold_constants(decoder);
  const std::vector<DType> declared = widen(decoder, DType::kF32, Rounding::kNone);
  expand(decoder, [](const Node& node) { return node.op == Op::Softmax; });
  passes::fold_constants(decoder);
  passes::lift(decoder);
  eliminate_dead_code(decoder);

  // A full context shows any window. A short one shows whether anything else depends on the past.
  Module module = specialized(decoder, ports, context - 1, false);
  if (!ir::equivalent(module, specialized(std::move(decoder), ports,
                                          std::min(kShortPast, context - 2), true))) {
    fail("what it does to a token depends on the length of the cache; export it with position_ids");
  }
  passes::run(module,
              {
                  {"simplify arithmetic", cpu::simplify_arithmetic, Op::Pow},
                  {"merge duplicates", passes::merge_duplicates},
                  {"fuse activations", [&](Module& m) { cpu::fuse_activations(m, declared); }},
                  {"fuse normalizations", cpu::fuse_normalizations, Op::ReduceMean},
                  {"take weights", take_weights},
                  {"gather codes", cpu::gather_codes, Op::Gather},
                  {"expand the rest", [](Module& m) { expand(m); }},
                  {"fold the rest", passes::fold_constants_eagerly},
                  {"take the weights left", take_weights, Op::MatMul},
                  {"fuse chains", cpu::fuse_chains},
              });
  for (const Node& node : module.graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (output != kAbsent && module.shape(output).value_or(Shape{kDynamic}).contains(kDynamic))
        fail("the shape that {} makes depends on the token", node.origin);
    }
  }
  return module;
}

}  // namespace narrowcast::language
