#include "base/errors.h"
#include "ops/attention.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "ops/shaping.h"

// Layers that summarise the earlier tokens in a state of fixed size.
namespace narrowcast::ops {
namespace {

enum LinearOperand : uint8_t { kLinearQueries, kLinearKeys, kLinearValues, kPast, kDecay, kRate };

void check_update_rule(const Expansion& e) {
  const std::string_view rule = e.attributes().text("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  if (!gated && !delta && rule != "linear") {
    fail("update_rule {} is not linear, gated, delta or gated_delta", in_quotes(rule));
  }
  if (gated == !e.input(kDecay)) fail("update_rule {} takes {} decay", rule, gated ? "a" : "no");
  if (delta == !e.input(kRate)) fail("update_rule {} takes {} beta", rule, delta ? "a" : "no");
}

// A Loop over the tokens, whose state is [batch, value heads, key size, value size].
void linear_attention(Expansion& e) {
  check_update_rule(e);
  const int64_t key_heads = head_count(e, "kv_num_heads");
  const int64_t query_heads = head_count(e, "q_num_heads");
  if (query_heads % key_heads != 0)
    fail("{} query heads cannot share {} key heads", query_heads, key_heads);
  const bool counts_values = e.attributes().flag("v_num_heads");
  const int64_t heads = counts_values ? head_count(e, "v_num_heads") : key_heads;
  if (counts_values && (query_heads != key_heads || heads % key_heads != 0)) {
    fail("{} value heads cannot share {} query and {} key heads", heads, query_heads, key_heads);
  }
  const auto for_each_value_head = [&](Term x) {
    if (heads == key_heads) return x;
    const Term sources = count_up_to(x.ints({heads})) / x.ints({heads / key_heads});
    return x.apply(Op::Gather, {sources}, {{"axis", 1}});
  };
  // Each is [batch, value heads, length, rows, columns], so that a token's part is a matrix.
  const Term queries = for_each_value_head(
      scaled_queries(split_heads(e.input(kLinearQueries), query_heads), scale_unless_zero(e))
          .unsqueezed({1})
          .reshaped({0, key_heads, query_heads / key_heads, 0, 0})
          .transposed({0, 1, 3, 2, 4}));
  const Term keys =
      for_each_value_head(split_heads(e.input(kLinearKeys), key_heads).unsqueezed({3}));
  const Term values = split_heads(e.input(kLinearValues), heads).unsqueezed({3});
  Term decays = e.input(kDecay);
  if (decays) decays = split_heads(decays.apply(Op::Exp), heads).unsqueezed({4});
  Term rates = e.input(kRate);
  if (rates) rates = rates.with_rank(3).transposed({0, 2, 1}).unsqueezed({3, 4});

  const Term past = e.input(kPast);
  const Term state_shape =
      concat({keys.size_along(0), keys.ints({heads}), keys.size_along(4), values.size_along(4)}, 0);
  const Term initial =
      past ? past.cast(keys.dtype()) : keys.scalar(0).apply(Op::Expand, {state_shape});
  Builder& builder = e.builder();
  ir::Node loop{.op = Op::Loop,
                .inputs = {keys.size_along(2).squeezed({0}).id, kAbsent, initial.id}};
  ValueIds formals(3);
  for (ValueId& formal : formals) formal = builder.module().add({});
  builder.type_loop_inputs(loop, formals);
  loop.bodies.push_back(builder.body(formals, [&]() -> ValueIds {
    const auto now = [&](Term x) {
      return x.apply(Op::Gather, {Term{&builder, formals[0]}}, {{"axis", 2}});
    };
    Term state{&builder, formals[2]};
    if (decays) state = state * now(decays);
    const Term key = now(keys);
    Term value = now(values);
    if (rates) value = (value - key.apply(Op::MatMul, {state})) * now(rates);
    state = state + key.transposed({0, 1, 3, 2}) * value;
    ValueIds given{formals[1], state.id, now(queries).apply(Op::MatMul, {state}).id};
    if (e.wants(2)) given.push_back(state.apply(Op::Identity).id);
    return given;
  }));
  const ValueIds results = builder.add(std::move(loop), e.wants(2) ? 3 : 2);
  // The sizes are spelled out, as a Loop of no steps knows none.
  const Term length = keys.size_along(2);
  const Term width = values.size_along(4) * keys.ints({std::max(heads, query_heads)});
  const DType state_type = (past ? past : keys).dtype();
  e.result(with_sizes({&builder, results[1]}, {length, keys.size_along(0), width})
               .transposed({1, 0, 2}));
  e.result(Term{&builder, results[0]}.with_rank(4).cast(state_type));
  if (!e.wants(2)) return;
  const Term states = with_sizes({&builder, results[2]}, {length, state_shape});
  e.result(states.transposed({1, 0, 2, 3, 4}).cast(state_type));
}

void causal_conv(Expansion& e) {
  const std::string_view activation = e.attributes().text("activation", "none");
  if (activation != "none" && activation != "silu" && activation != "swish") {
    fail("activation {} is not none, silu or swish", in_quotes(activation));
  }
  const Term x = e.input(0).with_rank(3);
  const Term weights = e.input(1).with_rank(3);
  const int64_t channels = agreed_size(x.known_size(1), weights.known_size(0),
                                       "the channels of the data and of the weights");
  if (channels == kDynamic) fail("a number of channels that is not fixed is not supported");
  const int64_t dilation = count_attribute(e.attributes(), "dilation", 1);
  const Term history = (weights.size_along(2) + -1) * x.ints({dilation});
  const Term all = e.input(3) ? concat({e.input(3), x}, 2) : x.padded(2, history, x.ints({0}));
  // A Conv cannot give an empty result, so where the input may be empty it computes one step more.
  const int64_t spare = x.known_size(2) > 0 ? 0 : 1;
  Term y = all.apply(
      Op::Conv, {weights, e.input(2)},
      {{"group", channels}, {"dilations", ir::Ints{dilation}}, {"pads", ir::Ints{0, spare}}});
  if (activation != "none") y = y * y.apply(Op::Sigmoid);
  e.result(spare > 0 ? y.slice(2, 0, -spare) : y);
  e.result(all.apply(Op::Slice, {x.size_along(2), x.ints({INT64_MAX}), x.ints({2})}));
}

constexpr Definition kStatefulExpansions[] = {
    expanded(Op::LinearAttention, linear_attention),
    expanded(Op::CausalConvWithState, causal_conv),
};

}  // namespace

std::span<const Definition> stateful_expansions() { return kStatefulExpansions; }

}  // namespace narrowcast::ops
