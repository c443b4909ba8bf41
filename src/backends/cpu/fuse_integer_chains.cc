#include <bit>

#include "backends/cpu/chain_groups.h"
#include "backends/cpu/fusions.h"
#include "kernels/integer_chain.h"
#include "tensor/reader.h"

namespace narrowcast::cpu {
namespace {

using kernels::IntegerChain;
using IntegerFunction = IntegerChain::Function;
using Instruction = IntegerChain::Instruction;

constexpr std::pair<Op, IntegerFunction> kIntegerFunctions[] = {
    {Op::Cast, IntegerFunction::kCast},       {Op::Add, IntegerFunction::kAdd},
    {Op::Sub, IntegerFunction::kSubtract},    {Op::Mul, IntegerFunction::kMultiply},
    {Op::Maximum, IntegerFunction::kMaximum}, {Op::Minimum, IntegerFunction::kMinimum},
    {Op::Div, IntegerFunction::kDivide},      {Op::Mod, IntegerFunction::kModulo},
};

bool fits_lanes(DType dtype) {
  return is_byte(dtype) || dtype == DType::kI32 || dtype == DType::kI64;
}

// Scalars and lists of sizes gain nothing from vectors.
bool is_tiny(const std::optional<Shape>& shape) {
  return shape && !shape->contains(kDynamic) && shape->elements() <= Shape::kMaxRank;
}

std::optional<Instruction> instruction_for(const Module& module, const Node& node) {
  const auto* found =
      std::ranges::find(kIntegerFunctions, node.op, &std::pair<Op, IntegerFunction>::first);
  const DType dtype = module.dtype(node.output());
  if (found == std::end(kIntegerFunctions) || !fits_lanes(dtype) ||
      is_tiny(module.shape(node.output()))) {
    return std::nullopt;
  }
  const DType from = module.dtype(node.inputs[0]);
  const bool truncates = from == DType::kF32 && dtype == DType::kI32;
  if (!fits_lanes(from) && from != DType::kBool && !truncates) return std::nullopt;
  Instruction instruction{found->second, dtype};
  if (node.op != Op::Div && node.op != Op::Mod) return instruction;
  const Tensor* constant = module.constant(node.inputs[1]);
  const int64_t divisor = constant && constant->size() == 1 ? scalar_of<int64_t>(*constant) : 0;
  if (divisor <= 0 || !std::has_single_bit<uint64_t>(divisor) || node.attributes.flag("fmod")) {
    return std::nullopt;
  }
  instruction.bits = std::countr_zero<uint64_t>(divisor);
  return instruction;
}

}  // namespace

void fuse_integer_chains(Module& module) {
  const auto joins = [&](const Node& node) { return instruction_for(module, node).has_value(); };
  fuse_groups(module, joins, [&](std::span<const Link> links) -> std::any {
    IntegerChain chain;
    for (const Link& link : links) {
      Instruction instruction = instruction_for(module, link.node).value_or(Instruction{});
      instruction.first = link.first;
      instruction.second = link.second;
      chain.instructions.push_back(instruction);
    }
    return chain;
  });
}

}  // namespace narrowcast::cpu
