#include "tosa/magnitudes.h"

#include <cmath>

#include "ops/registry.h"
#include "tensor/reader.h"

namespace narrowcast::tosa {
namespace {

bool is_integer(Element element) { return element >= Element::kI4 && element <= Element::kI48; }

double limit_of(Element element) { return std::exp2(stored_bytes(element, {8}) - 1); }

std::optional<double> if_it_fits(double bound, Element element) {
  return bound < limit_of(element) ? std::optional(bound) : std::nullopt;
}

bool is_constant_within(const Use& use, size_t input, int64_t low, int64_t high) {
  return use.constant(input) &&
         std::ranges::all_of(use.constant(input)->to_vector<int64_t>(),
                             [=](int64_t value) { return value >= low && value <= high; });
}

double count(const Shape& shape) { return static_cast<double>(shape.elements()); }

}  // namespace

double Magnitudes::of(const Use& use, size_t input) const {
  // Large 8-bit constants nearly reach their type's limit anyway, so use that and do not scan them.
  constexpr int64_t kMostBytesRead = 64;
  const Tensor* constant = use.constant(input);
  if (constant && (size_of(constant->dtype()) > 1 || constant->size() <= kMostBytesRead)) {
    const auto [low, high] = std::ranges::minmax(constant->to_vector<double>());
    return std::max(-low, high);
  }
  const auto found = known_.find(use.inputs[input].id);
  return found != known_.end() ? found->second : limit_of(use.element(input));
}

double Magnitudes::centred(const Use& use, size_t input, size_t zero_point) const {
  return of(use, input) + of(use, zero_point);
}

Magnitudes::Proof Magnitudes::of_product(const Use& use) const {
  if (use.op == Op::TosaMATMUL) {
    const double sum = count({use.shape(0).back()}) * centred(use, 0, 2) * centred(use, 1, 3);
    return if_it_fits(sum, use.result().element);
  }
  const double terms =
      count(use.op == Op::TosaDEPTHWISE_CONV2D ? use.kernel() : use.shape(1).from(1));
  return if_it_fits((terms * centred(use, 0, 3) * centred(use, 1, 4)) + of(use, 2),
                    use.result().element);
}

Magnitudes::Proof Magnitudes::of_multiplication(const Use& use) const {
  if (!is_constant_within(use, 2, 0, 63)) return std::nullopt;
  const double product = std::ldexp(of(use, 0) * of(use, 1), -scalar_of<int32_t>(*use.constant(2)));
  return if_it_fits(product + 1, Element::kI32);
}

// With a 16-bit multiplier, the value may be 2^16 times as large as with a 32-bit one.
Magnitudes::Proof Magnitudes::of_rescale(const Use& use) const {
  if (!is_constant_within(use, 1, 0, INT32_MAX) || !is_constant_within(use, 2, 2, 62) ||
      !use.constant(3) || !use.constant(4)) {
    return std::nullopt;
  }
  const double value = use.attributes.flag("input_unsigned") ? (2 * limit_of(use.element(0))) - 1
                                                             : centred(use, 0, 3);
  const int room = use.attributes.flag("scale32") ? 0 : 16;
  const std::vector<double> multipliers = use.constant(1)->to_vector<double>();
  const std::vector<int32_t> shifts = use.constant(2)->to_vector<int32_t>();
  double scale = 0;
  for (size_t i = 0; i < shifts.size(); ++i) {
    if (value >= std::exp2(shifts[i] + room - 1)) return std::nullopt;
    scale = std::max(scale, std::ldexp(multipliers[i], -shifts[i]));
  }
  // An unsigned result may wrap round to any value of its type.
  return use.attributes.flag("output_unsigned") ? INFINITY : (value * scale) + 2 + of(use, 4);
}

Magnitudes::Proof Magnitudes::of_operator(const Use& use) const {
  if (use.is_convolution() || use.op == Op::TosaMATMUL) return of_product(use);
  switch (use.op) {
    case Op::TosaADD:
    case Op::TosaSUB:
      return if_it_fits(of(use, 0) + of(use, 1), Element::kI32);
    case Op::TosaABS:
    case Op::TosaNEGATE:
      return use.element(0) == Element::kI32 ? if_it_fits(of(use, 0), Element::kI32) : std::nullopt;
    case Op::TosaMUL:
      return of_multiplication(use);
    case Op::TosaRESCALE:
      return of_rescale(use);
    case Op::TosaREDUCE_SUM:
      return if_it_fits(count({use.shape(0)[use.attributes.integer("axis", 0)]}) * of(use, 0),
                        Element::kI32);
    case Op::TosaAVG_POOL2D:
      return if_it_fits(count(use.kernel()) * centred(use, 0, 1), Element::kI32) ? Proof(INFINITY)
                                                                                 : std::nullopt;
    case Op::TosaARITHMETIC_RIGHT_SHIFT:
    case Op::TosaLOGICAL_LEFT_SHIFT:
    case Op::TosaLOGICAL_RIGHT_SHIFT:
      if (!is_constant_within(use, 1, 0, stored_bytes(use.element(0), {8}) - 1))
        return std::nullopt;
      return use.op == Op::TosaARITHMETIC_RIGHT_SHIFT ? of(use, 0) : INFINITY;
    default:
      return std::nullopt;
  }
}

bool Magnitudes::prove(const Use& use, ir::ValueId result) {
  const Element element = use.result().element;
  if (!is_integer(use.element(0)) || !is_integer(element)) return false;
  const Proof proof = of_operator(use);
  double bound = proof.value_or(INFINITY);
  if (use.op == Op::TosaCAST || ops::definition(use.op).role == ops::Role::kMovement) {
    bound = 0;
    for (size_t i = 0; i < use.inputs.size(); ++i) {
      if (use.element(i) == use.element(0)) bound = std::max(bound, of(use, i));
    }
  }
  known_[result] = std::min(bound, limit_of(element));
  return proof.has_value();
}

}  // namespace narrowcast::tosa
