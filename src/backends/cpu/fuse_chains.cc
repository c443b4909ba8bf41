#include <algorithm>

#include "backends/cpu/chain_groups.h"
#include "backends/cpu/fusions.h"
#include "kernels/chain.h"

namespace narrowcast::cpu {
namespace {

using kernels::Binary;
using kernels::Chain;
using kernels::Unary;
using Function = std::variant<Unary, Binary>;

constexpr std::pair<Op, Function> kFunctions[] = {
    {Op::Abs, Unary::kAbs},          {Op::Ceil, Unary::kCeil},
    {Op::Erf, Unary::kErf},          {Op::Exp, Unary::kExp},
    {Op::Floor, Unary::kFloor},      {Op::Log, Unary::kLog},
    {Op::Neg, Unary::kNegate},       {Op::Reciprocal, Unary::kReciprocal},
    {Op::Round, Unary::kRound},      {Op::Sigmoid, Unary::kSigmoid},
    {Op::Sqrt, Unary::kSqrt},        {Op::Tanh, Unary::kTanh},
    {Op::Add, Binary::kAdd},         {Op::Sub, Binary::kSubtract},
    {Op::Mul, Binary::kMultiply},    {Op::Div, Binary::kDivide},
    {Op::Maximum, Binary::kMaximum}, {Op::Minimum, Binary::kMinimum},
};

std::optional<Function> function_of(const Module& module, const Node& node) {
  if (module.dtype(node.output()) != DType::kF32) return std::nullopt;
  if (node.op == Op::FusedActivation) return std::any_cast<Unary>(node.plan);
  const auto* found = std::ranges::find(kFunctions, node.op, &std::pair<Op, Function>::first);
  return found == std::end(kFunctions) ? std::nullopt : std::optional(found->second);
}

}  // namespace

void fuse_chains(Module& module) {
  const auto joins = [&](const Node& node) { return function_of(module, node).has_value(); };
  fuse_groups(module, joins, [&](std::span<const Link> links) -> std::any {
    Chain chain;
    for (const Link& link : links) {
      const Function function = function_of(module, link.node).value_or(Unary::kIdentity);
      chain.instructions.push_back({function, link.first, link.second});
    }
    return chain;
  });
}

}  // namespace narrowcast::cpu
