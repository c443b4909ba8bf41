#include <algorithm>

#include "backends/cpu/chain_groups.h"
#include "backends/cpu/fusions.h"
#include "kernels/chain.h"
#include "ops/quantize.h"
#include "passes/matching.h"
#include "rewrite/dead_code.h"

namespace narrowcast::cpu {
namespace {

using kernels::Binary;
using kernels::Chain;
using kernels::Operation;
using kernels::Unary;
using Function = std::variant<Unary, Binary, Operation>;

enum Takes : uint8_t { kFloats = 1, kIntegers = 2, kBooleans = 4, kNumbers = 3, kAnything = 7 };

struct ChainOperator {
  Op op;
  Function function;
  int takes = kFloats;
  bool swaps_operands = false;
};

constexpr ChainOperator kChainOperators[] = {
    {Op::Abs, Unary::kAbs, kNumbers},
    {Op::Neg, Unary::kNegate, kNumbers},
    {Op::Ceil, Unary::kCeil},
    {Op::Erf, Unary::kErf},
    {Op::Exp, Unary::kExp},
    {Op::Floor, Unary::kFloor},
    {Op::Log, Unary::kLog},
    {Op::Reciprocal, Unary::kReciprocal},
    {Op::Round, Unary::kRound},
    {Op::Sigmoid, Unary::kSigmoid},
    {Op::Sqrt, Unary::kSqrt},
    {Op::Tanh, Unary::kTanh},
    {Op::Add, Binary::kAdd, kNumbers},
    {Op::Sub, Binary::kSubtract, kNumbers},
    {Op::Mul, Binary::kMultiply, kNumbers},
    {Op::Div, Binary::kDivide, kNumbers},
    {Op::Maximum, Binary::kMaximum, kNumbers},
    {Op::Minimum, Binary::kMinimum, kNumbers},
    {Op::Cast, Operation::kCast, kAnything},
    {Op::Sin, Operation::kSin},
    {Op::Cos, Operation::kCos},
    {Op::Atan, Operation::kAtan},
    {Op::Pow, Operation::kPower},
    {Op::IsNaN, Operation::kIsNaN},
    {Op::Sign, Operation::kSign, kNumbers},
    {Op::Equal, Operation::kEqual, kAnything},
    {Op::Less, Operation::kLess, kAnything},
    {Op::LessOrEqual, Operation::kLessOrEqual, kAnything},
    {Op::Greater, Operation::kLess, kAnything, true},
    {Op::GreaterOrEqual, Operation::kLessOrEqual, kAnything, true},
    {Op::Where, Operation::kSelect, kBooleans},
    {Op::And, Operation::kAnd, kBooleans},
    {Op::Or, Operation::kOr, kBooleans},
    {Op::Xor, Operation::kXor, kBooleans},
    {Op::Not, Operation::kNot, kBooleans},
    {Op::BitwiseAnd, Operation::kAnd, kIntegers},
    {Op::BitwiseOr, Operation::kOr, kIntegers},
    {Op::BitwiseXor, Operation::kXor, kIntegers},
    {Op::Mod, Operation::kModulo, kIntegers},
    {Op::Quantize, Operation::kQuantize},
    {Op::Dequantize, Operation::kDequantize, kIntegers},
};

// Scalars and lists of sizes gain nothing from vectors.
bool is_tiny(const std::optional<Shape>& shape) {
  return shape && !shape->contains(kDynamic) && shape->elements() <= Shape::kMaxRank;
}

// Between fp32 and bytes, with a scale and a zero point that are operands and broadcast.
bool is_plain_quantization(const Module& module, const Node& node) {
  if (node.op != Op::Quantize && node.op != Op::Dequantize) return false;
  const bool quantizes = node.op == Op::Quantize;
  const Encoding encoding = ops::encoding_of(node);
  return !(quantizes && encoding.dynamic) && encoding.block == 0 && is_byte(encoding.dtype) &&
         module.dtype(quantizes ? node.inputs[0] : node.output()) == DType::kF32 &&
         module.dtype(node.inputs[1]) == DType::kF32 &&
         node.attributes.dtype("precision", DType::kF32) == DType::kF32;
}

std::optional<Chain::Instruction> instruction_for(const Module& module, const Node& node,
                                                  std::array<uint8_t, 3> slots = {}) {
  if (node.op == Op::FusedActivation) return {{std::any_cast<Unary>(node.plan), slots}};
  const auto* found = std::ranges::find(kChainOperators, node.op, &ChainOperator::op);
  if (found == std::end(kChainOperators)) return std::nullopt;
  Chain::Instruction instruction{found->function, slots, module.dtype(node.inputs[0]),
                                 module.dtype(node.output())};
  const auto [from, to] = std::pair(instruction.from, instruction.to);
  const Takes kind = from == DType::kF32 ? kFloats : from == DType::kBool ? kBooleans : kIntegers;
  const bool is_quantization = node.op == Op::Quantize || node.op == Op::Dequantize;
  if (!Chain::holds(from) || !Chain::holds(to) || (found->takes & kind) == 0 ||
      (node.op == Op::Pow && module.dtype(node.inputs[1]) != from) ||
      (node.op == Op::Cast && from == to) ||
      (is_quantization && !is_plain_quantization(module, node)) ||
      (!is_quantization && (from != DType::kF32 || to != DType::kF32) &&
       is_tiny(module.shape(node.output())))) {
    return std::nullopt;
  }
  if (found->swaps_operands) std::swap(instruction.operands[0], instruction.operands[1]);
  if (node.op == Op::Mod && node.attributes.flag("fmod"))
    instruction.function = Operation::kRemainder;
  return instruction;
}

// A chain takes a zero point, and an exponent, as fp32.
bool widen_parameter(Rewriter& rw, Node& node) {
  const Module& module = rw.module();
  const bool is_power = node.op == Op::Pow && module.dtype(node.inputs[0]) == DType::kF32;
  const Tensor* constant = module.constant(node.input(is_power ? 1 : 2));
  if (is_power && constant && constant->dtype() != DType::kF32) {
    const Tensor exponent = constant->contiguous(DType::kF32);
    if (exponent.contiguous(constant->dtype()) == *constant) node.inputs[1] = rw.constant(exponent);
  }
  if (!is_plain_quantization(module, node)) return false;
  const ValueId zero_point = constant ? rw.constant(constant->contiguous(DType::kF32))
                             : node.input(2) == kAbsent ? rw.scalar(0, DType::kF32)
                                                        : rw.cast(node.inputs[2], DType::kF32);
  // As a fused node, which has no type rule to refuse that.
  rw.emit({.op = Op::FusedChain,
           .inputs = {node.inputs[0], node.inputs[1], zero_point},
           .outputs = node.outputs,
           .plan = instruction_for(module, node).value_or(Chain::Instruction{})});
  return true;
}

std::optional<Chain::Instruction> link_for(const Module& module, const Node& node,
                                           std::array<uint8_t, 3> slots = {}) {
  const auto* prepared = std::any_cast<Chain::Instruction>(&node.plan);
  if (!prepared) return instruction_for(module, node, slots);
  return {{prepared->function, slots, prepared->from, prepared->to}};
}

// A quantisation that only its inverse reads.
bool fuse_round_trip(Rewriter& rw, Node& node) {
  const Module& module = rw.module();
  const Node* quantize =
      node.op == Op::Dequantize ? rw.sole_producer(node.inputs[0], Op::Quantize) : nullptr;
  const std::optional<Quantization> map = passes::constant_map(module, quantize);
  if (!map || map != passes::constant_map(module, &node)) return false;
  rw.emit({.op = Op::FusedChain,
           .inputs = {quantize->inputs[0], rw.scalar(map->scale, DType::kF32),
                      rw.scalar(map->zero_point, DType::kF32)},
           .outputs = node.outputs,
           .plan = Chain::Instruction{Operation::kFakeQuantize}});
  return true;
}

// x, if only one node reads `value`, and it is op(x, 0).
ValueId bounded_by_zero(const Rewriter& rw, ValueId value, Op op) {
  const auto split = passes::split_scalar(rw, rw.sole_producer(value, op));
  return split && split->second == 0 ? split->first : kAbsent;
}

// The sum of a product takes one step, as does all of a leaky ReLU.
bool fuse_sum(Rewriter& rw, Node& node) {
  const Module& module = rw.module();
  if (node.op != Op::Add || module.dtype(node.output()) != DType::kF32) return false;
  for (size_t side = 0; side < 2; ++side) {
    const Node* product = rw.sole_producer(node.inputs[side], Op::Mul);
    if (!product || module.shape(node.inputs[side]) != module.shape(node.output())) continue;
    const ValueId addend = node.inputs[1 - side];
    const ValueId x = bounded_by_zero(rw, addend, Op::Maximum);
    const bool leaks = x != kAbsent && x == bounded_by_zero(rw, product->inputs[0], Op::Minimum);
    rw.emit({.op = Op::FusedChain,
             .inputs = leaks ? ValueIds{x, product->inputs[1]}
                             : ValueIds{product->inputs[0], product->inputs[1], addend},
             .outputs = node.outputs,
             .plan = Chain::Instruction{leaks ? Operation::kLeak : Operation::kMultiplyAdd}});
    return true;
  }
  return false;
}

}  // namespace

void fuse_chains(Module& module) {
  const auto shorten = [](Rewriter& rw, Node& node) {
    return fuse_round_trip(rw, node) || fuse_sum(rw, node);
  };
  if (Rewriter::apply(module, shorten)) eliminate_dead_code(module);
  Rewriter::apply(module, &widen_parameter);
  const auto joins = [&](const Node& node) { return link_for(module, node).has_value(); };
  fuse_groups(module, joins, [&](std::span<const Link> links) -> std::any {
    Chain chain;
    for (const Link& link : links)
      chain.instructions.push_back(
          link_for(module, link.node, link.slots).value_or(Chain::Instruction{}));
    return chain;
  });
}

}  // namespace narrowcast::cpu
