#include "harness/trial.h"

#include <fmt/format.h>

#include <cmath>

#include "base/errors.h"
#include "harness/words.h"
#include "ops/general_reduction.h"

namespace narrowcast::harness {
namespace {

using State = KernelResult::State;

// The reference holds a few copies of each tensor in fp64.
constexpr int64_t kMostElements = int64_t{1} << 28;

void require_kernel(DType dtype) {
  if (dtype == DType::kNone) throw Refusal(State::kUnimplemented, "Data type not supported");
}

}  // namespace

DType parse_type(std::string_view name) {
  constexpr DType kTypes[] = {DType::kF32, DType::kF16, DType::kBF16,
                              DType::kI32, DType::kI8,  DType::kU8};
  const size_t index = parse_choice(name, {"f32", "f16", "bf16", "s32", "s8", "u8", "f64",
                                           "f8_e4m3", "f8_e5m2", "f4_e2m1", "s4", "u4"});
  return index < std::size(kTypes) ? kTypes[index] : DType::kNone;
}

std::array<DType, 3> parse_types(std::string_view names) {
  std::vector<std::string_view> parts = split(names, ':');
  if (parts.size() == 1) parts.resize(3, names);
  if (parts.size() != 3)
    fail("expected one type or three, as in u8:s8:f32, but got {}", in_quotes(names));
  return {parse_type(parts[0]), parse_type(parts[1]), parse_type(parts[2])};
}

Tensor TrialBuilder::filled(DType dtype, const Shape& shape, const Fill& fill) {
  require_kernel(dtype);
  if (shape.elements() > kMostElements) throw Refusal(State::kSkipped, "Not enough RAM");
  // As in benchdnn, this stride spreads the non-neutral elements evenly, whichever axes are
  // reduced.
  constexpr int64_t kStride = 753737;
  constexpr int64_t kPrime = 1000003;
  const auto chosen = static_cast<int64_t>(std::min(fill.density, 1.0) * kPrime);
  const bool signs = fill.signs && dtype != DType::kU8;
  const Tensor values = Tensor::empty(DType::kF32, shape);
  int64_t place = 0;
  for (float& element : std::span(values.mutable_data<float>(), values.size())) {
    double value = fill.neutral;
    if (place < chosen) {
      const auto draw = static_cast<int64_t>(random_() >> 8);
      value =
          fill.powers
              ? std::ldexp(1.0, static_cast<int>((draw / 2 % ((2 * fill.most) + 1)) - fill.most))
              : static_cast<double>(1 + (draw / 2 % fill.most)) * fill.unit;
      if (signs && draw % 2 == 1) value = -value;
    }
    element = static_cast<float>(value + fill.offset);
    place = (place + kStride) % kPrime;
  }
  return values.contiguous(dtype);
}

Term TrialBuilder::input(DType dtype, const Shape& shape, const Fill& fill,
                         const ops::Layout& layout) {
  const Tensor& stored =
      trial_.inputs.emplace_back(filled(dtype, layout.stored_shape(shape), fill));
  const Port port{fmt::format("input{}", trial_.inputs.size()), dtype, stored.shape()};
  return layout.read({&builder_, builder_.add_input(port)}, shape);
}

Term TrialBuilder::constant(Tensor tensor) {
  return {&builder_, builder_.constant(std::move(tensor))};
}

void TrialBuilder::output(Term value, DType dtype, const ops::Layout& layout) {
  require_kernel(dtype);
  outputs_.push_back({value.id, dtype, layout});
}

Trial TrialBuilder::finish(double operations) {
  trial_.operations = operations;
  trial_.reference = trial_.tested;
  ops::Builder reference(trial_.reference);
  for (const auto& [id, dtype, layout] : outputs_) {
    const std::string name = fmt::format("output{}", trial_.tested.outputs.size());
    const Term value{&builder_, id};
    reference.add_output(name, layout.write({&reference, id}).id);
    builder_.add_output(
        name, layout.write(value.dtype() == dtype ? value : ops::rounded_to(value, dtype)).id);
    const Shape shape = trial_.tested.shape(id).value_or(Shape{});
    trial_.padding += layout.stored_shape(shape).elements() - shape.elements();
  }
  return std::move(trial_);
}

}  // namespace narrowcast::harness
