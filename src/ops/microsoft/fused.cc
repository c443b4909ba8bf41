#include "base/errors.h"
#include "ops/microsoft/families.h"
#include "ops/shaping.h"

// Activations with a bias, and products with what ONNX Runtime's optimiser folds into them.
namespace narrowcast::ops::microsoft {
namespace {

void gelu(Expansion& e) {
  const std::string form = e.node().op == Op::MsFastGelu ? "tanh" : "none";
  e.result(with_bias(e.input(0), e.input(1)).apply(Op::Gelu, {}, {{"approximate", form}}));
}

void quick_gelu(Expansion& e) {
  const Term x = e.input(0);
  const float alpha = e.attributes().real("alpha", 1.702F);
  e.result(x * (alpha == 1 ? x : x * alpha).apply(Op::Sigmoid));
}

Term matmul_operand(const Expansion& e, size_t index, const std::string& side) {
  const Term x = e.input(index);
  const bool swaps = e.attributes().flag("trans" + side);
  const bool rows_first = e.attributes().flag("transBatch" + side);
  const std::optional<int64_t> rank = x.rank();
  if (rows_first && rank.value_or(0) < 3)
    fail("transBatch{} needs a known rank of 3 or more", side);
  if (!rank || !rows_first) return swaps ? transposed_matrices(x) : x;
  const Dims axes = Dims::range(0, *rank);
  ir::Ints order(axes.begin(), axes.end());
  std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps) std::swap(order[*rank - 2], order.back());
  return x.transposed(order);
}

void matmul(Expansion& e) {
  const Term a = matmul_operand(e, 0, "A");
  const Term product = a.apply(Op::MatMul, {matmul_operand(e, 1, "B")});
  const float alpha = e.attributes().real("alpha", 1);
  e.result(alpha == 1 ? product : product * alpha);
}

// An activation, and the attributes that a fused node passes on to it, in their order there.
struct Activation {
  Op op;
  std::string_view first;
  std::string_view second;
};

constexpr Activation kActivations[] = {
    {Op::Clip, "min", "max"},
    {Op::Elu, "alpha"},
    {Op::HardSigmoid, "alpha", "beta"},
    {Op::HardSwish},
    {Op::LeakyRelu, "alpha"},
    {Op::OldParametricSoftplus, "alpha", "beta"},
    {Op::OldScaledTanh, "alpha", "beta"},
    {Op::Relu},
    {Op::Selu, "alpha", "gamma"},
    {Op::Sigmoid},
    {Op::Softplus},
    {Op::Softsign},
    {Op::Tanh},
    {Op::ThresholdedRelu, "alpha"},
};

// `parameters` must be attributes of the activation that the node names.
Term activated(const Expansion& e, Term x,
               FunctionRef<ir::Attributes(const Activation&)> parameters) {
  const std::string_view name = e.attributes().text("activation", "");
  if (name.empty()) return x;
  const auto* found = std::ranges::find(
      kActivations, name, [](const Activation& activation) { return name_of(activation.op); });
  if (found == std::end(kActivations)) {
    fail("activation {} is not supported", in_quotes(name));
  }
  const ir::Attributes given = parameters(*found);
  if (found->op != Op::Clip) return x.apply(found->op, {}, given);
  if (!given.has("max")) fail("activation Clip needs its two bounds");
  return x.apply(Op::Clip, {x.scalar(given.real("min", 0)), x.scalar(given.real("max", 0))});
}

ir::Attributes without_activation(const Expansion& e) {
  ir::Attributes rest;
  for (const auto& [name, value] : e.attributes()) {
    if (!name.starts_with("activation")) rest.set(name, value);
  }
  return rest;
}

void gemm(Expansion& e) {
  const Term y = e.input(0).apply(Op::Gemm, {e.input(1), e.input(2)}, without_activation(e));
  e.result(activated(e, y, [&](const Activation& activation) {
    ir::Attributes given;
    for (const std::string name : {"alpha", "beta", "gamma"}) {
      const auto* value = e.attributes().find<float>("activation_" + name);
      if (!value) continue;
      if (name != activation.first && name != activation.second) {
        fail("activation {} takes no {}", name_of(activation.op), name);
      }
      given.set(name, *value);
    }
    return given;
  }));
}

void conv(Expansion& e) {
  const Term y = e.input(0).apply(Op::Conv, {e.input(1), e.input(2)}, without_activation(e));
  e.result(activated(e, with_bias(y, e.input(3)), [&](const Activation& activation) {
    const auto* values = e.attributes().find<std::vector<float>>("activation_params");
    const size_t count = activation.first.empty() ? 0 : activation.second.empty() ? 1 : 2;
    if ((values ? values->size() : 0) != count) {
      fail("activation {} takes {} activation_params", name_of(activation.op), count);
    }
    ir::Attributes given;
    if (count > 0) given.set(activation.first, values->front());
    if (count > 1) given.set(activation.second, values->back());
    return given;
  }));
}

constexpr Definition kFusedExpansions[] = {
    expanded(Op::MsGelu, gelu),          expanded(Op::MsBiasGelu, gelu),
    expanded(Op::MsFastGelu, gelu),      expanded(Op::MsQuickGelu, quick_gelu),
    expanded(Op::MsFusedMatMul, matmul), expanded(Op::MsFusedGemm, gemm),
    expanded(Op::MsFusedConv, conv),     expanded(Op::MsTransposeMatMul, matmul),
};

}  // namespace

std::span<const Definition> fused_expansions() { return kFusedExpansions; }

}  // namespace narrowcast::ops::microsoft
