#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

enum Operand : uint8_t { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

struct State {
  Term hidden;
  Term cell;
};

Op activation_named(std::string_view name) {
  if (name != "Sigmoid" && name != "Tanh" && name != "Relu") {
    fail("activation {} is not supported; expected Sigmoid, Tanh or Relu", in_quotes(name));
  }
  return ir::find_op(ir::Domain::kOnnx, name).value_or(Op::Identity);
}

// One direction of an LSTM: a product over the whole sequence, then a Loop over time.
class LstmDirection {
 public:
  LstmDirection(const Expansion& e, int64_t index, bool reverse)
      : e_(e), index_(index), reverse_(reverse), size_(e.attributes().integer("hidden_size", 0)) {
    if (size_ < 1 || size_ > 1 << 24) fail("hidden_size must be given, and cannot be {}", size_);
    if (const auto* names = e.attributes().find<std::vector<std::string>>("activations")) {
      if (std::ssize(*names) < 3 * (index + 1)) fail("expected 3 activations for each direction");
      gate_ = activation_named((*names)[3 * index]);
      candidate_ = activation_named((*names)[(3 * index) + 1]);
      output_ = activation_named((*names)[(3 * index) + 2]);
    }
  }

  // From x as [time, batch, input]: each step's hidden state, the last one, and the last cell.
  std::array<Term, 3> run(Term x) const {
    Builder& builder = e_.builder();
    Term projected = x.apply(Op::MatMul, {own(kW).apply(Op::Transpose)});
    if (const Term bias = own(kBias)) {
      const Term input_bias = bias.slice(0, 0, 4 * size_);
      projected = projected + (input_bias + bias.slice(0, 4 * size_, 8 * size_));
    }
    const Term recurrent = own(kR).apply(Op::Transpose);
    const Term peepholes = own(kPeepholes);
    const Term steps = x.size_along(0).apply(Op::Squeeze, {x.ints({0})});
    ir::Node loop{.op = Op::Loop,
                  .inputs = {steps.id, kAbsent, initial(kHidden, x).id, initial(kCell, x).id}};
    ValueIds formals(4);
    for (ValueId& formal : formals) formal = builder.module().add({});
    builder.type_loop_inputs(loop, formals);
    loop.bodies.push_back(builder.body(formals, [&]() -> ValueIds {
      const Term iteration{&builder, formals[0]};
      const Term time = reverse_ ? steps + -1 - iteration : iteration;
      const State before{{&builder, formals[2]}, {&builder, formals[3]}};
      const Term from_input = projected.apply(Op::Gather, {time});
      State after =
          step(before.hidden.apply(Op::MatMul, {recurrent}) + from_input, before.cell, peepholes);
      Term emitted = after.hidden;
      if (const Term lengths = e_.input(kLengths)) {
        const Term live =
            time.apply(Op::Less, {lengths.cast(DType::kI64).apply(Op::Unsqueeze, {x.ints({1})})});
        emitted = where(live, after.hidden, x.scalar(0));
        after = {where(live, after.hidden, before.hidden), where(live, after.cell, before.cell)};
      }
      return {formals[1], after.hidden.id, after.cell.id, emitted.id};
    }));
    const ValueIds results = builder.add(std::move(loop), 3);
    const Term state_shape = x.ints({-1, size_});
    Term sequence{&builder, results[2]};
    if (reverse_) {
      sequence =
          sequence.apply(Op::Slice, {x.ints({-1}), x.ints({INT64_MIN}), x.ints({0}), x.ints({-1})});
    }
    // The reshapes change nothing, but restore the ranks that a Loop hides.
    return {sequence.apply(Op::Reshape, {x.ints({0, -1, size_})}),
            Term{&builder, results[0]}.apply(Op::Reshape, {state_shape}),
            Term{&builder, results[1]}.apply(Op::Reshape, {state_shape})};
  }

 private:
  // This direction's part of an operand, which may be absent.
  Term own(Operand operand, int64_t axis = 0) const {
    const Term all = e_.input(operand);
    if (!all) return all;
    const Term index{all.builder, all.builder->constant(Tensor::scalar(index_))};
    return all.apply(Op::Gather, {index}, {{"axis", axis}});
  }

  Term initial(Operand operand, Term x) const {
    if (e_.input(operand)) return own(operand, e_.attributes().flag("layout") ? 1 : 0);
    const Term shape = x.size_along(1).apply(Op::Concat, {x.ints({size_})}, {{"axis", 0}});
    return x.scalar(0).apply(Op::Expand, {shape});
  }

  Term activate(Op op, Term x) const {
    if (const auto* bound = e_.attributes().find<float>("clip")) {
      x = min(max(x, x.scalar(-*bound)), x.scalar(*bound));
    }
    return x.apply(op);
  }

  // ONNX orders the gates input, output, forget, cell.
  State step(Term gates, Term cell, Term peepholes) const {
    const auto part = [&](Term all, int64_t i) {
      return all.slice(-1, i * size_, (i + 1) * size_);
    };
    const auto gate = [&](int64_t i, Term seen) {
      const Term own_part = part(gates, i);
      return activate(gate_, peepholes ? own_part + part(peepholes, i) * seen : own_part);
    };
    const Term input = gate(0, cell);
    const Term forget =
        e_.attributes().flag("input_forget") ? input.scalar(1) - input : gate(2, cell);
    const Term kept = forget * cell;
    const Term next = kept + input * activate(candidate_, part(gates, 3));
    const Term output = gate(1, next);
    return {output * next.apply(output_), next};
  }

  const Expansion& e_;
  int64_t index_;
  bool reverse_;
  int64_t size_;
  Op gate_ = Op::Sigmoid;
  Op candidate_ = Op::Tanh;
  Op output_ = Op::Tanh;
};

void lstm(Expansion& e) {
  const std::string_view direction = e.attributes().text("direction", "forward");
  if (direction != "forward" && direction != "reverse" && direction != "bidirectional") {
    fail("direction {} is not forward, reverse or bidirectional", in_quotes(direction));
  }
  const bool batch_first = e.attributes().flag("layout");
  const auto laid_out = [&](Term x, ir::Ints order) {
    return batch_first ? x.apply(Op::Transpose, {}, {{"perm", std::move(order)}}) : x;
  };
  const Term x = laid_out(e.input(kX), {1, 0, 2});
  std::array<Term, 3> results;
  for (int64_t index = 0; index < (direction == "bidirectional" ? 2 : 1); ++index) {
    const auto parts = LstmDirection(e, index, index == 1 || direction == "reverse").run(x);
    for (size_t i = 0; i < parts.size(); ++i) {
      const int64_t axis = i == 0 ? 1 : 0;
      const Term part = parts[i].apply(Op::Unsqueeze, {x.ints({axis})});
      results[i] = index == 0 ? part : results[i].apply(Op::Concat, {part}, {{"axis", axis}});
    }
  }
  e.result(laid_out(results[0], {2, 0, 1, 3}));
  e.result(laid_out(results[1], {1, 0, 2}));
  e.result(laid_out(results[2], {1, 0, 2}));
}

constexpr Definition kExpansions[] = {expanded(Op::LSTM, lstm, Role::kProduct)};

}  // namespace

std::span<const Definition> recurrent_expansions() { return kExpansions; }

}  // namespace narrowcast::ops
