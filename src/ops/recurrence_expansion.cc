// A Recurrence as a Loop over time, which defines it for the reference and for written files.
#include "ops/dynamic_quantization.h"
#include "ops/expansion.h"
#include "ops/recurrence.h"
#include "ops/registry.h"
#include "ops/require.h"

namespace narrowcast::ops {
namespace {

using enum Recurrence::Operand;
using Results = std::array<Term, 4>;

Term activate(const Recurrence::Activation& f, Term x) {
  if (f.name == "Affine") return x * f.alpha + f.beta;
  if (f.name == "ScaledTanh") return (x * f.beta).apply(Op::Tanh) * f.alpha;
  const Op op = ir::find_op(ir::Domain::kOnnx, f.name).value_or(Op::Identity);
  if (op == Op::HardSigmoid) return x.apply(op, {}, {{"alpha", f.alpha}, {"beta", f.beta}});
  const bool takes_alpha = op == Op::LeakyRelu || op == Op::ThresholdedRelu || op == Op::Elu;
  return takes_alpha ? x.apply(op, {}, {{"alpha", f.alpha}}) : x.apply(op);
}

struct State {
  Term hidden;
  Term cell;
};

class Looper {
 public:
  explicit Looper(const Expansion& e) : e_(e), layer_(Recurrence::from(e.attributes())) {}

  Results run() const {
    const Term lengths = e_.input(kLengths);
    if (!layer_.packed) return run_padded(e_.input(kProjected), lengths);
    // Steps past a sequence's end read the first row, and their results are dropped.
    const Term rows = e_.input(kProjected);
    const Term zero = lengths.scalar(0);
    const Term longest =
        concat({lengths, lengths.ints({0})}, 0).apply(Op::ReduceMax, {}, {{"keepdims", 0}});
    const Term times = count_up_to(longest).unsqueezed({1});
    const Term live = times.apply(Op::Less, {lengths});
    const Term starts = lengths.apply(Op::CumSum, {zero}, {{"exclusive", 1}});
    Results results =
        run_padded(rows.apply(Op::Gather, {where(live, starts + times, zero)}), lengths);
    const Term places = live.apply(Op::Transpose).apply(Op::NonZero).apply(Op::Transpose);
    for (const size_t i : {Recurrence::kHiddenRows, Recurrence::kCellRows}) {
      if (!results[i]) continue;

      results[i] = shaped(results[i].transposed({1, 0, 2}).apply(Op::GatherND, {places}), rows, 1);
    }
    return results;
  }

 private:
  // Reshapes `x` to the first `rank` sizes of `like` and then the state's size. At run time this
  // matters only for an empty tensor; it also restores the static sizes that a Loop loses.
  Term shaped(Term x, Term like, int64_t rank, int64_t first = 0) const {
    return x.apply(Op::Reshape, {state_shape(like, rank, first)}, {{"allowzero", 1}})
        .reshaped(x.ints(rank == 1 ? ir::Ints{0, layer_.size} : ir::Ints{0, 0, layer_.size}));
  }

  Term state_shape(Term like, int64_t rank, int64_t first) const {
    const std::optional<Shape>& known = e_.builder().module().shape(like.id);
    if (known && known->size() >= first + rank &&
        !known->slice(first, first + rank).contains(kDynamic)) {
      const Shape shape = known->slice(first, first + rank) + Shape{layer_.size};
      return like.ints({shape.begin(), shape.end()});
    }
    return concat({like.apply(Op::Shape).slice(0, first, first + rank), like.ints({layer_.size})},
                  0);
  }

  Results run_padded(Term projected, Term lengths) const {
    Builder& builder = e_.builder();
    const Term steps = projected.size_along(0).squeezed({0});
    const Term zeros = projected.scalar(0).apply(Op::Expand, {state_shape(projected, 1, 1)});
    const auto initial = [&](size_t operand) {
      if (!e_.input(operand)) return zeros.id;
      const Term given = e_.input(operand).with_rank(2);
      const Term sizes = given.apply(Op::Shape);
      const Term wanted = state_shape(projected, 1, 1);
      return require_that(given, sizes.apply(Op::Equal, {wanted}),
                          "the initial state must have a row of the hidden size for each sequence, "
                          "but has {} in place of {}",
                          {sizes, wanted})
          .id;
    };
    const bool cell_rows = e_.wants(Recurrence::kCellRows);
    ir::Node loop{.op = Op::Loop, .inputs = {steps.id, kAbsent, initial(kHidden), initial(kCell)}};
    ValueIds formals(4);
    for (ValueId& formal : formals) formal = builder.module().add({});
    builder.type_loop_inputs(loop, formals);
    loop.bodies.push_back(builder.body(formals, [&] {
      const Term iteration{&builder, formals[0]};
      const Term time = layer_.reverse ? steps + -1 - iteration : iteration;
      const State before{{&builder, formals[2]}, {&builder, formals[3]}};
      const State after = step(projected.apply(Op::Gather, {time}), before);
      const Term live = lengths ? time.apply(Op::Less, {lengths.unsqueezed({1})}) : Term{};
      const auto or_else = [&](Term x, Term ended) {
        return (live ? where(live, x, ended) : x).id;
      };
      ValueIds results{formals[1], or_else(after.hidden, before.hidden),
                       or_else(after.cell, before.cell), or_else(after.hidden, zeros)};
      if (cell_rows) results.push_back(or_else(after.cell, zeros));
      return results;
    }));
    const ValueIds looped = builder.add(std::move(loop), cell_rows ? 4 : 3);
    const auto in_time_order = [&](ValueId id) {
      const Term rows = shaped({&builder, id}, projected, 2);
      if (!layer_.reverse) return rows;
      return rows.apply(Op::Slice,
                        {rows.ints({-1}), rows.ints({INT64_MIN}), rows.ints({0}), rows.ints({-1})});
    };
    return {in_time_order(looped[2]), shaped({&builder, looped[0]}, projected, 1, 1),
            shaped({&builder, looped[1]}, projected, 1, 1),
            cell_rows ? in_time_order(looped[3]) : Term{}};
  }

  Term part(Term all, int64_t place) const {
    return all.slice(-1, place * layer_.size, (place + 1) * layer_.size);
  }
  Term of_gate(Term all, int64_t gate) const { return part(all, layer_.gates[gate]); }

  Term clipped(size_t activation, Term x) const {
    if (layer_.clip) x = min(max(x, x.scalar(-*layer_.clip)), x.scalar(*layer_.clip));
    return activate(layer_.activations[activation], x);
  }

  State step(Term input, const State& before) const {
    const Term hidden =
        layer_.quantizes_state ? dynamically_fake_quantized(before.hidden) : before.hidden;
    const Term product = hidden.apply(Op::MatMul, {e_.input(kWeights)});
    if (layer_.is_lstm()) return lstm_step(input + product, before.cell);
    if (layer_.is_gru()) return {gru_step(input, product, before.hidden), before.cell};
    return {clipped(0, input + product), before.cell};
  }

  State lstm_step(Term totals, Term cell) const {
    const Term peepholes = e_.input(kExtra);
    const auto gate = [&](int64_t index, int64_t hole, Term seen) {
      const Term total = of_gate(totals, index);
      return clipped(0, peepholes ? total + part(peepholes, hole) * seen : total);
    };
    const Term admit = gate(0, 0, cell);
    const Term kept = (layer_.variant ? admit.scalar(1) - admit : gate(1, 1, cell)) * cell;
    const Term next = kept + admit * clipped(1, of_gate(totals, 2));
    const Term output = gate(3, 2, next);
    return {output * activate(layer_.activations[2], next), next};
  }

  Term gru_step(Term input, Term product, Term hidden) const {
    const Term totals = input + product;
    const Term update = clipped(0, of_gate(totals, 0));
    const Term reset = clipped(0, of_gate(totals, 1));
    Term from_state;
    if (layer_.variant) {
      const Term bias = e_.input(kExtra);
      from_state = reset * (bias ? of_gate(product, 2) + bias : of_gate(product, 2));
    } else {
      const Term was_reset = reset * hidden;
      from_state = was_reset.apply(Op::MatMul, {of_gate(e_.input(kWeights), 2)});
    }
    const Term fresh = clipped(1, of_gate(input, 2) + from_state);
    const Term admitted = (update.scalar(1) - update) * fresh;
    return admitted + update * hidden;
  }

  const Expansion& e_;
  Recurrence layer_;
};

void recurrence(Expansion& e) {
  for (const Term result : Looper(e).run()) e.result(result);
}

constexpr Definition kDefinitions[] = {
    expanded(Op::Recurrence, recurrence, Role::kProduct),
};

}  // namespace

std::span<const Definition> recurrence_definitions() { return kDefinitions; }

}  // namespace narrowcast::ops
