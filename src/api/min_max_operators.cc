#include "api/graph_builder_state.h"
#include "base/errors.h"
#include "ops/min_max.h"
#include "tensor/views.h"

namespace narrowcast {

namespace min_max = ops::min_max;
using ops::Term;

// One call of an operator: checks what goes in, and wraps what comes out.
class GraphBuilder::MinMaxCall {
 public:
  template <class Work>
  static auto run(State& state, const std::string& operation, const Work& work) {
    state.builder.set_origin(operation);
    return with_context(operation, [&] { return work(MinMaxCall(state)); });
  }

  Term operand(const Value& value, std::string_view what, DType dtype,
               DType other = DType::kNone) const {
    const Term term{&state_.builder, with_context(what, [&] { return state_.id_of(value); })};
    if (!term) fail("{} is missing", what);
    if (term.dtype() == dtype || term.dtype() == other) return term;
    fail("{} is {}; expected {}{}", what, name_of(term.dtype()), name_of(dtype),
         other == DType::kNone ? "" : " or " + std::string(name_of(other)));
  }

  min_max::Range operand(const Range& range) const {
    return {end(range.min, "min"), end(range.max, "max")};
  }

  min_max::Quantized operand(const Quantized& x, DType dtype, DType other = DType::kNone) const {
    return {operand(x.codes, "the tensor of codes", dtype, other), operand(x.range)};
  }

  // As a scalar. IDX files, which have none, store one as [1].
  Term end(const Value& value, std::string_view what) const {
    const Term term = operand(value, what, DType::kF32);
    const Shape shape = value.shape().value_or(Shape{kDynamic});
    if (shape.empty()) return term;
    if (shape.elements() != 1 && shape.elements() != kDynamic) {
      fail("{} has shape {}; expected one number", what, to_string(shape));
    }
    const Tensor* constant = state_.module.constant(term.id);
    if (constant) return {term.builder, term.builder->constant(reshaped(*constant, {}))};
    return term.reshaped(term.ints({}));
  }

  Value result(Term term) const { return state_.value_of(term.id); }
  Range result(const min_max::Range& range) const { return {result(range.min), result(range.max)}; }
  Quantized result(const min_max::Quantized& x) const { return {result(x.codes), result(x.range)}; }

 private:
  explicit MinMaxCall(State& state) : state_(state) {}

  State& state_;
};

MinMaxMode parse_min_max_mode(std::string_view name) {
  if (name == "MIN_FIRST") return MinMaxMode::kMinFirst;
  if (name == "MIN_COMBINED") return MinMaxMode::kMinCombined;
  fail("there is no mode {}; expected MIN_FIRST or MIN_COMBINED", in_quotes(name));
}

GraphBuilder::Quantized GraphBuilder::quantize_v2(const Value& x, const Range& range,
                                                  MinMaxMode mode, DType dtype) {
  return MinMaxCall::run(*state_, "QuantizeV2", [&](const MinMaxCall& call) {
    if (!is_byte(dtype)) fail("codes cannot be {}; expected uint8 or int8", name_of(dtype));
    const Term values = call.operand(x, "the input", DType::kF32);
    const auto own = [&](ir::Op extreme) { return values.apply(extreme, {}, {{"keepdims", 0}}); };
    const min_max::Range ends{range.min ? call.end(range.min, "min") : own(ir::Op::ReduceMin),
                              range.max ? call.end(range.max, "max") : own(ir::Op::ReduceMax)};
    return call.result(min_max::quantize(values, ends, mode == MinMaxMode::kMinFirst, dtype));
  });
}

GraphBuilder::Quantized GraphBuilder::quantized_matmul(const Quantized& a, const Quantized& b) {
  return MinMaxCall::run(*state_, "QuantizedMatMul", [&](const MinMaxCall& call) {
    const auto rows = with_context("a", [&] { return call.operand(a, DType::kU8); });
    const auto matrix = with_context("b", [&] { return call.operand(b, DType::kU8); });
    if (matrix.codes.rank() != 2) fail("b must be a matrix");
    return call.result(min_max::matmul(rows, matrix));
  });
}

GraphBuilder::Range GraphBuilder::requantization_range(const Quantized& x) {
  return MinMaxCall::run(*state_, "RequantizationRange", [&](const MinMaxCall& call) {
    return call.result(min_max::requantization_range(call.operand(x, DType::kI32)));
  });
}

GraphBuilder::Quantized GraphBuilder::requantize(const Quantized& x, const Range& range) {
  return MinMaxCall::run(*state_, "Requantize", [&](const MinMaxCall& call) {
    const min_max::Quantized sums = call.operand(x, DType::kI32);
    return call.result(min_max::requantize(sums, call.operand(range)));
  });
}

GraphBuilder::Value GraphBuilder::dequantize(const Quantized& x, MinMaxMode mode) {
  return MinMaxCall::run(*state_, "Dequantize", [&](const MinMaxCall& call) {
    const min_max::Quantized bytes = call.operand(x, DType::kU8, DType::kI8);
    return call.result(min_max::dequantize(bytes, mode == MinMaxMode::kMinFirst));
  });
}

GraphBuilder::Quantized GraphBuilder::quantized_relu(const Quantized& x) {
  return MinMaxCall::run(*state_, "QuantizedRelu", [&](const MinMaxCall& call) {
    return call.result(min_max::relu(call.operand(x, DType::kU8)));
  });
}

}  // namespace narrowcast
