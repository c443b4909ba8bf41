// Recurrent layers as one product over all steps, then a Recurrence for each direction.
#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/recurrence.h"
#include "ops/registry.h"
#include "ops/require.h"

namespace narrowcast::ops {
namespace {

constexpr std::string_view kGatedActivations[] = {"Sigmoid", "Tanh", "Tanh"};
constexpr std::string_view kPlainActivations[] = {"Tanh"};
constexpr std::string_view kPackedAttributes[] = {
    "activations", "activation_alpha", "activation_beta", "fp32_output", "reverse", "schedule"};

// Fails unless `x`, which may be absent, could have `shape`.
void expect_shape(Term x, std::string_view name, const Shape& shape) {
  const std::optional<Shape> known = x ? x.builder->module().shape(x.id) : std::nullopt;
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kDynamic || b == kDynamic; };
  if (known && !std::ranges::equal(*known, shape, agree)) {
    fail("{} has shape {}; expected {}", name, to_string(*known), to_string(shape));
  }
}

int64_t checked_size(int64_t size) {
  if (size == kDynamic) fail("hidden_size must be given where the weights' shape is not known");
  if (size < 1 || size > 1 << 24) fail("the hidden size cannot be {}", size);
  return size;
}

// `x` is [rows, width] if the sequences are packed, and otherwise [steps, sequences, width].
Term checked_lengths(Term given, Term x, bool packed) {
  if (!given) return given;
  if (is_float(given.dtype()))
    fail("the lengths are {}; expected integers", name_of(given.dtype()));
  expect_shape(given, "the list of lengths", {kDynamic});
  const Term lengths = given.cast(DType::kI64).with_rank(1);
  const Term count = lengths.size_along(0);
  const Term rows = x.size_along(0);
  const Term whole = packed ? rows : x.size_along(1);
  const Term fits = lengths.apply(Op::GreaterOrEqual, {lengths.scalar(0)})
                        .apply(Op::And, {lengths.apply(Op::LessOrEqual, {rows})});
  const Term bounded =
      require_that(lengths, fits,
                   "each length must be from 0 to that of the input, but sequence {} has {} of {}",
                   {count_up_to(count), lengths, rows});
  const Term total = packed ? bounded.apply(Op::ReduceSum) : count;
  return require_that(bounded, total.apply(Op::Equal, {whole}),
                      packed ? "the lengths must add up to the input's rows, but come to {} of {}"
                             : "each sequence needs one length, but there are {} for {}",
                      {total, whole});
}

std::vector<Term> add_recurrence(const Recurrence& layer, std::initializer_list<Term> operands,
                                 size_t count) {
  Builder& builder = *operands.begin()->builder;
  ir::Node node{.op = Op::Recurrence, .attributes = layer.attributes()};
  for (const Term& operand : operands) node.inputs.push_back(operand.id);
  std::vector<Term> results;
  for (const ValueId id : builder.add(std::move(node), count)) results.push_back({&builder, id});
  return results;
}

// ONNX's LSTM, GRU or RNN.
class OnnxLayer {
 public:
  explicit OnnxLayer(const Expansion& e)
      : e_(e),
        direction_(e.attributes().text("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(e.attributes().flag("layout")) {
    if (direction_ != "forward" && direction_ != "reverse" && directions_ == 1) {
      fail("direction {} is not forward, reverse or bidirectional", in_quotes(direction_));
    }
    const Op op = e.node().op;
    layer_.size = checked_size(e.attributes().integer("hidden_size", e.input(kR).known_size(-1)));
    // ONNX orders an LSTM's gates input, output, forget, candidate.
    layer_.gates = op == Op::LSTM ? Dims{0, 2, 3, 1} : Dims::range(0, op == Op::GRU ? 3 : 1);
    layer_.variant = e.attributes().flag(op == Op::LSTM ? "input_forget" : "linear_before_reset");
    layer_.quantizes_state = e.attributes().flag("quantizes_state");
    if (const auto* clip = e.attributes().find<float>("clip")) layer_.clip = *clip;
    const auto defaults = op == Op::RNN
                              ? std::span<const std::string_view>(kPlainActivations)
                              : std::span(kGatedActivations).first(layer_.gates.size() - 1);
    activations_ = activations_of(e.attributes(), defaults, directions_);
    check_shapes();
  }

  std::vector<Term> run() const {
    const Term x = laid_out(e_.input(kX), {1, 0, 2});
    const Term lengths = checked_lengths(e_.input(kLengths), x, false);
    std::vector<Term> results(layer_.is_lstm() ? 3 : 2);
    for (int64_t index = 0; index < directions_; ++index) {
      const std::vector<Term> parts = run_direction(index, x, lengths, results.size());
      for (size_t i = 0; i < parts.size(); ++i) {
        const int64_t axis = i == 0 ? 1 : 0;
        const Term part = parts[i].unsqueezed({axis});
        results[i] = index == 0 ? part : concat({results[i], part}, axis);
      }
    }
    results[0] = laid_out(results[0], {2, 0, 1, 3});
    for (Term& state : std::span(results).subspan(1)) state = laid_out(state, {1, 0, 2});
    return results;
  }

 private:
  enum Operand : uint8_t { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

  int64_t columns() const { return layer_.gates.size() * layer_.size; }

  void check_shapes() const {
    expect_shape(e_.input(kX), "X", Shape::filled(3, kDynamic));
    expect_shape(e_.input(kW), "W", {directions_, columns(), e_.input(kX).known_size(-1)});
    expect_shape(e_.input(kR), "R", {directions_, columns(), layer_.size});
    expect_shape(e_.input(kBias), "B", {directions_, 2 * columns()});
    expect_shape(e_.input(kPeepholes), "P", {directions_, 3 * layer_.size});
    const Shape state = batch_first_ ? Shape{kDynamic, directions_, layer_.size}
                                     : Shape{directions_, kDynamic, layer_.size};
    expect_shape(e_.input(kHidden), "initial_h", state);
    expect_shape(e_.input(kCell), "initial_c", state);
  }

  Term laid_out(Term x, const ir::Ints& order) const {
    return batch_first_ ? x.transposed(order) : x;
  }

  std::vector<Term> run_direction(int64_t index, Term x, Term lengths, size_t count) const {
    const auto own = [&](Operand operand, int64_t axis = 0) {
      const Term all = e_.input(operand);
      if (!all) return all;
      return all.apply(Op::Gather, {{all.builder, all.builder->constant(Tensor::scalar(index))}},
                       {{"axis", axis}});
    };
    Recurrence layer = layer_;
    layer.reverse = index == 1 || direction_ == "reverse";
    const int64_t each = std::ssize(activations_) / directions_;
    layer.activations.assign(activations_.begin() + (index * each),
                             activations_.begin() + ((index + 1) * each));
    const auto parts = [&](Term all, int64_t first, int64_t last) {
      return all.slice(0, first * layer.size, last * layer.size);
    };

    Term projected = x.apply(Op::MatMul, {own(kW).apply(Op::Transpose)});
    Term extra = own(kPeepholes);
    // ONNX orders them input, output, forget.
    if (extra) extra = concat({parts(extra, 0, 1), parts(extra, 2, 3), parts(extra, 1, 2)}, 0);
    if (const Term bias = own(kBias)) {
      const int64_t gates = layer.gates.size();
      Term total = parts(bias, 0, gates);
      if (layer.is_gru() && layer.variant) {
        extra = parts(bias, 5, 6);
        total = concat({parts(bias, 0, 2) + parts(bias, 3, 5), parts(bias, 2, 3)}, 0);
      } else {
        total = total + parts(bias, gates, 2 * gates);
      }
      projected = projected + total;
    }
    const int64_t state_axis = batch_first_ ? 1 : 0;
    return add_recurrence(layer,
                          {projected, own(kR).apply(Op::Transpose), lengths,
                           own(kHidden, state_axis), own(kCell, state_axis), extra},
                          count);
  }

  const Expansion& e_;
  std::string_view direction_;
  int64_t directions_;
  bool batch_first_;
  Recurrence layer_;
  std::vector<Recurrence::Activation> activations_;
};

void onnx_layer(Expansion& e) {
  for (const Term result : OnnxLayer(e).run()) e.result(result);
}

// Paddle's fusion_lstm, which orders its gates candidate, input, forget, output. The bias of the
// four is followed by the peepholes, if there are any.
void packed_lstm(Expansion& e) {
  enum Operand : uint8_t { kX, kLengths, kInputWeights, kHiddenWeights, kBias, kHidden, kCell };
  static constexpr std::string_view kNames[] = {"x",    "lengths", "weight_x", "weight_h",
                                                "bias", "h0",      "c0"};
  for (const Operand operand : {kX, kLengths, kInputWeights, kHiddenWeights}) {
    if (!e.input(operand)) fail("{} is missing", kNames[operand]);
  }
  for (const auto& [name, value] : e.attributes()) {
    if (std::ranges::count(kPackedAttributes, name) == 0)
      fail("it has no attribute {}", in_quotes(name));
  }
  const DType given = e.input(kX).dtype();
  const DType wide = is_half(given) ? DType::kF32 : given;
  const auto real = [&](Operand operand) {
    const Term x = e.input(operand);
    if (x && !is_float(x.dtype())) {
      fail("{} is {}; expected a float type, as DequantizeLinear gives", kNames[operand],
           name_of(x.dtype()));
    }
    return x ? x.cast(wide) : x;
  };
  const std::string_view schedule = e.attributes().text("schedule", "step");
  if (schedule != "step" && schedule != "sequence") {
    fail("schedule {} is not step or sequence", in_quotes(schedule));
  }
  const Recurrence layer{.size = checked_size(e.input(kHiddenWeights).known_size(-2)),
                         .gates = {1, 2, 0, 3},
                         .activations = activations_of(e.attributes(), kGatedActivations, 1),
                         .reverse = e.attributes().flag("reverse"),
                         .packed = true,
                         .per_sequence = schedule == "sequence"};
  const int64_t columns = 4 * layer.size;
  expect_shape(e.input(kX), "x", {kDynamic, kDynamic});
  expect_shape(e.input(kInputWeights), "weight_x", {e.input(kX).known_size(-1), columns});
  expect_shape(e.input(kHiddenWeights), "weight_h", {layer.size, columns});
  expect_shape(e.input(kHidden), "h0", {kDynamic, layer.size});
  expect_shape(e.input(kCell), "c0", {kDynamic, layer.size});

  const Term x = real(kX);
  Term projected = x.apply(Op::MatMul, {real(kInputWeights)});
  Term peepholes;
  if (const Term given_bias = real(kBias)) {
    const int64_t size = Query(e.node(), e.builder().module()).size(kBias);
    if (size != columns && size != 7 * layer.size) {
      fail("the bias must have {} elements, or {} with peepholes", columns, 7 * layer.size);
    }
    const Term bias = given_bias.reshaped({size});
    projected = projected + bias.slice(0, 0, columns);
    if (size > columns) peepholes = bias.slice(0, columns, size);
  }
  const std::vector<Term> results =
      add_recurrence(layer,
                     {projected, real(kHiddenWeights), checked_lengths(e.input(kLengths), x, true),
                      real(kHidden), real(kCell), peepholes},
                     4);
  const DType dtype = e.attributes().flag("fp32_output") ? wide : given;
  e.result(results[Recurrence::kHiddenRows].cast(dtype));
  e.result(results[Recurrence::kCellRows].cast(dtype));
}

constexpr Definition kRecurrentExpansions[] = {
    expanded(Op::GRU, onnx_layer, Role::kProduct),
    expanded(Op::LSTM, onnx_layer, Role::kProduct),
    expanded(Op::PackedLSTM, packed_lstm, Role::kProduct),
    expanded(Op::RNN, onnx_layer, Role::kProduct),
};

}  // namespace

std::span<const Definition> recurrent_expansions() { return kRecurrentExpansions; }

}  // namespace narrowcast::ops
