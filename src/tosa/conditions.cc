#include "tosa/conditions.h"

#include <bit>

#include "base/errors.h"
#include "ops/tosa/tosa.h"
#include "tensor/reader.h"
#include "tosa/signatures.h"

namespace narrowcast::tosa {
namespace {

using ops::agreed_size;

void check_range(std::string_view what, int64_t value, int64_t low, int64_t high = INT32_MAX) {
  if (value >= low && value <= high) return;
  if (high == INT32_MAX && value < low) fail("{} is {}; expected at least {}", what, value, low);
  fail("{} is {}; expected {} to {}", what, value, low, high);
}

ir::Ints checked(ir::Ints values, std::string_view name, int64_t count, int64_t low) {
  if (std::ssize(values) != count)
    fail("{} has {} entries; expected {}", name, values.size(), count);
  for (const int64_t value : values) check_range("an entry of " + std::string(name), value, low);
  return values;
}

ir::Ints attribute(const Use& use, std::string_view name, int64_t count, int64_t low) {
  return checked(use.list(name), name, count, low);
}

ir::Ints shape_operand(const Use& use, size_t input, std::string_view name, int64_t count,
                       int64_t low) {
  if (!use.constant(input)) fail("{} must be a constant", name);
  return checked(use.constant(input)->to_vector<int64_t>(), name, count, low);
}

void check_shape(const Use& use, size_t input, const Shape& expected) {
  if (use.shape(input) == expected) return;
  fail("input {} has shape {}; expected {}", input, to_string(use.shape(input)),
       to_string(expected));
}

void check_divides(int64_t distance, int64_t step, int64_t axis) {
  if (distance >= 0 && distance % step == 0) return;
  fail("along axis {} it would move by {} in steps of {}, which is no whole number of them", axis,
       distance, step);
}

void check_window(const Use& use) {
  const int64_t axes = use.shape(0).size() - 2;
  const bool pools = !use.is_convolution();
  if (pools) attribute(use, "kernel", axes, 1);
  const ir::Ints pad = attribute(use, "pad", 2 * axes, 0);
  const ir::Ints stride = attribute(use, "stride", axes, 1);
  const ir::Ints dilation = pools ? ir::Ints(axes, 1) : attribute(use, "dilation", axes, 1);
  const Dims kernel = use.kernel();
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t before = pad[2 * axis];
    const int64_t after = pad[(2 * axis) + 1];
    if (pools) check_range("a pad", std::max(before, after), 0, kernel[axis] - 1);
    const int64_t reach = ((kernel[axis] - 1) * dilation[axis]) + 1;
    check_divides(use.shape(0)[axis + 1] + before + after - reach, stride[axis], axis + 1);
  }
}

void check_convolution(const Use& use) {
  const Shape& weights = use.shape(1);
  const bool depthwise = use.op == Op::TosaDEPTHWISE_CONV2D;
  agreed_size(use.shape(0).back(), depthwise ? weights[2] : weights.back(),
              "the channels of the input and of the weights");
  if (use.shape(2) != Shape{1})
    check_shape(use, 2, {depthwise ? weights[2] * weights[3] : weights[0]});
  if (use.op != Op::TosaTRANSPOSE_CONV2D) return check_window(use);
  attribute(use, "stride", 2, 1);
  const ir::Ints pad = attribute(use, "out_pad", 4, INT32_MIN);
  for (int64_t i = 0; i < 4; ++i)
    check_range("an entry of out_pad", pad[i], 1 - use.kernel()[i / 2]);
}

void check_fourier(const Use& use) {
  if (use.inputs.size() == 2) check_shape(use, 1, use.shape(0));
  for (const int64_t size : use.shape(0).from(1)) {
    if (!std::has_single_bit(static_cast<uint64_t>(size))) fail("{} is not a power of two", size);
  }
}

void check_clamp(const Use& use) {
  const auto low = scalar_of<double>(*use.attributes.find<Tensor>("min_val"));
  const auto high = scalar_of<double>(*use.attributes.find<Tensor>("max_val"));
  if (!(low <= high)) fail("min_val is {} and max_val is {}; expected numbers in order", low, high);
}

void check_resize(const Use& use) {
  constexpr int64_t kLargestSide = 16383;
  const int64_t mode = use.attributes.integer("mode", 0);
  check_range("mode", mode, 1, 2);
  if (!is_float(dtype_of(use.element(0))) &&
      (mode == ops::tosa::kBilinear) == (use.result().element == use.element(0))) {
    fail("its mode cannot give {} from {}", name_of(use.result().element), name_of(use.element(0)));
  }
  const ir::Ints scale = shape_operand(use, 1, "scale", 4, 1);
  const ir::Ints offset = shape_operand(use, 2, "offset", 2, INT32_MIN);
  const ir::Ints border = shape_operand(use, 3, "border", 2, INT32_MIN);
  for (int64_t i = 0; i < 2; ++i) {
    const int64_t unit = scale[2 * i];
    const int64_t step = scale[(2 * i) + 1];
    check_range("a scale's numerator", unit, 1, 2048);
    check_range("a scale's denominator", step, 1, (16 * unit) - 1);
    check_range("an offset", offset[i], -unit, (16 * unit) - 1);
    check_range("a border", border[i], -16 * unit, unit - 1);
    check_range("a side of the input", use.shape(0)[i + 1], 1, kLargestSide);
    const int64_t distance = ((use.shape(0)[i + 1] - 1) * unit) - offset[i] + border[i];
    check_divides(distance, step, i + 1);
    check_range("a side of the output", (distance / step) + 1, 1, kLargestSide);
  }
}

void check_rescale(const Use& use) {
  const ir::Attributes& attributes = use.attributes;
  const bool scale32 = attributes.flag("scale32");
  const int64_t rounding = attributes.integer("rounding_mode", 0);
  check_range("rounding_mode", rounding, 1, 3);
  if (scale32 != (use.element(1) == Element::kI32)) {
    fail("scale32 is {}, but the multiplier is {}", scale32, name_of(use.element(1)));
  }
  if (scale32 && use.element(0) == Element::kI48) fail("i48 needs a 16-bit multiplier");
  if (!scale32 && rounding == ops::tosa::kDoubleRound)
    fail("double rounding needs a 32-bit multiplier");
  const bool from_unsigned = attributes.flag("input_unsigned");
  const bool to_unsigned = attributes.flag("output_unsigned");
  if (from_unsigned && to_unsigned) fail("the input and the output cannot both be unsigned");
  if ((from_unsigned || to_unsigned) &&
      std::max(use.element(0), use.result().element) > Element::kI16) {
    fail("neither side may be unsigned if one has more than 16 bits");
  }
  const bool per_channel = attributes.flag("per_channel");
  if (per_channel && use.shape(0).empty()) fail("per_channel needs a rank of at least 1");
  for (const size_t factor : {1, 2})
    check_shape(use, factor, {per_channel ? use.shape(0).back() : 1});
}

void check_zero_points(const Use& use) {
  for (size_t i = 0; i < use.inputs.size(); ++i) {
    if (!is_offset(use.op, i) || !use.constant(i) || use.element(i) == Element::kI8) continue;
    const auto value = scalar_of<double>(*use.constant(i));
    // Read as unsigned this is 32768, the one non-zero zero point that uint16 may have.
    const bool is_middle = use.element(i) == Element::kI16 && value == INT16_MIN &&
                           use.attributes.flag(i == 3 ? "input_unsigned" : "output_unsigned");
    if (value != 0 && !is_middle)
      fail("{} cannot have a zero point of {}", name_of(use.element(i)), value);
  }
}

void check_slice(const Use& use) {
  const Shape& shape = use.shape(0);
  const ir::Ints start = shape_operand(use, 1, "start", shape.size(), 0);
  const ir::Ints size = shape_operand(use, 2, "size", shape.size(), 1);
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    check_range("the end of the slice", start[axis] + size[axis], 1, shape[axis]);
  }
}

void check_indexing(const Use& use) {
  const Shape& values = use.shape(0);
  check_shape(use, 1, {values[0], use.shape(1)[1]});
  if (use.op == Op::TosaSCATTER) check_shape(use, 2, use.shape(1) + Shape{values[2]});
}

void check_operator(const Use& use) {
  const int64_t rank = use.shape(0).size();
  switch (use.op) {
    case Op::TosaAVG_POOL2D:
    case Op::TosaMAX_POOL2D:
      return check_window(use);
    case Op::TosaFFT2D:
    case Op::TosaRFFT2D:
      return check_fourier(use);
    case Op::TosaMATMUL:
      return check_shape(use, 1, {use.shape(0)[0], use.shape(0)[2], use.shape(1)[2]});
    case Op::TosaCLAMP:
      return check_clamp(use);
    case Op::TosaTABLE:
      return check_shape(use, 1, {use.element(0) == Element::kI8 ? 256 : 513});
    case Op::TosaPAD:
      shape_operand(use, 1, "padding", 2 * rank, 0);
      return;
    case Op::TosaRESHAPE:
      shape_operand(use, 1, "shape", use.result().shape.size(), 1);
      return;
    case Op::TosaSLICE:
      return check_slice(use);
    case Op::TosaTILE:
      shape_operand(use, 1, "multiples", rank, 1);
      return;
    case Op::TosaTRANSPOSE:
      attribute(use, "perms", rank, 0);
      return;
    case Op::TosaGATHER:
    case Op::TosaSCATTER:
      return check_indexing(use);
    case Op::TosaRESIZE:
      return check_resize(use);
    case Op::TosaRESCALE:
      return check_rescale(use);
    case Op::TosaCAST:
      if (use.attributes.flag("input_unsigned")) fail("input_unsigned is not in TOSA 1.0");
      return;
    default:
      if (use.is_convolution()) check_convolution(use);
  }
}

}  // namespace

void check_conditions(const Use& use) {
  const ir::Attributes& attributes = use.attributes;
  if (attributes.has("axis")) {
    check_range("axis", attributes.integer("axis", 0), 0, use.shape(0).size() - 1);
  }
  check_range("nan_mode", attributes.integer("nan_mode", 1), 1, 2);
  check_operator(use);
  check_zero_points(use);
}

}  // namespace narrowcast::tosa
