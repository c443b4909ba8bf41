#include "targets/tosa/graph.h"

#include <bit>

#include "tensor/views.h"
#include "tosa/import.h"
#include "tosa/writer.h"

namespace narrowcast::targets {
namespace {

using namespace integer;
using ir::Op;
using tosa::Element;
using Value = tosa::Writer::Value;

constexpr int64_t kSingleRound = 1;
constexpr int64_t kPropagateNans = 1;
// At level 8K.
constexpr size_t kLongestConcat = 64;

Element element_of(const Codes& codes) { return codes.bits == 8 ? Element::kI8 : Element::kI16; }

ir::Ints list_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::set<std::string> port_names(const Network& network) {
  std::set<std::string> names;
  for (const Port& port : network.inputs) names.insert(port.name);
  for (const Port& port : network.outputs) names.insert(port.name);
  return names;
}

// Four axes with the longest run innermost, which is what an NPU works along.
Shape as_image(const Axis& axis) {
  return axis.inner == 1 ? Shape{1, 1, axis.outer, axis.length}
                         : Shape{1, axis.outer, axis.length, axis.inner};
}

int64_t middle_axis(const Axis& axis) { return axis.inner == 1 ? 3 : 2; }

class TosaSpeller {
 public:
  TosaSpeller(const Plan& plan, std::span<const std::string> names)
      : plan_(plan), network_(plan.network), names_(names), writer_(port_names(network_)) {}

  TosaGraph run() {
    for (size_t port = 0; port < network_.inputs.size(); ++port) {
      const Port& input = network_.inputs[port];
      const Codes& codes = plan_.codes[network_.buffer_of_input(port)];
      inputs_.push_back(
          writer_.input({input.name, element_of(codes), input.shape.value_or(Shape{})}));
      scales_.inputs.push_back({input.name, codes.dtype(), codes.scale, codes.zero_point});
    }
    for (size_t first = 0; first < network_.layers.size(); first = network_.end_of_loop(first)) {
      const std::optional<size_t> loop = network_.layers[first].loop;
      for (round_ = 0; round_ < (loop ? network_.rounds[*loop] : 1); ++round_) {
        for (index_ = first; index_ < network_.end_of_loop(first); ++index_) spell_layer();
      }
    }
    std::string bytes = writer_.bytes();
    scales_.graph_crc32 = tosa::crc32_of(bytes);
    return {std::move(bytes), std::move(scales_)};
  }

 private:
  const Layer& layer() const { return network_.layers[index_]; }
  const Numbers& numbers() const { return plan_.numbers[index_]; }
  const Codes& codes(size_t operand) const { return plan_.codes[layer().inputs[operand]]; }
  const Codes& result_codes() const { return plan_.codes[layer().output]; }

  void spell_layer() {
    const Value result =
        std::visit([this](const auto& kind) { return spell(kind); }, layer().operation);
    values_[layer().output] = result;
    const Buffer& buffer = network_.buffers[layer().output];
    if (layer().loop || layer().as<Input>() || layer().as<Output>() || names_.empty()) return;
    const auto has_name = [this](ir::ValueId id) { return !names_[id].empty(); };
    if (buffer.values.empty() || !has_name(buffer.values.back())) return;
    const std::string& original = names_[buffer.values.back()];
    if (std::ranges::count(network_.outputs, original, &Port::name) > 0) return;
    std::vector scales(std::max<size_t>(result_codes().channel_scales.size(), 1),
                       result_codes().scale);
    for (size_t c = 0; c < result_codes().channel_scales.size(); ++c)
      scales[c] *= static_cast<float>(result_codes().channel_scales[c]);
    scales_.tensors.push_back(
        {result.name, original, buffer.shape, buffer.order, scales, result_codes().zero_point});
  }

  Value reshaped(const Value& x, const Shape& shape) {
    if (x.shape == shape) return x;
    return writer_.add(Op::TosaRESHAPE, {x, writer_.shape(shape)}, x.element, shape);
  }

  Value operand(size_t index, const Shape& shape) {
    const BufferId id = layer().inputs[index];
    if (values_.contains(id)) return reshaped(values_.at(id), shape);
    return writer_.constant(element_of(plan_.codes[id]), shape, plan_.constant(id));
  }

  // In whichever shape it has.
  Value operand(size_t index) {
    const BufferId id = layer().inputs[index];
    const bool is_image = values_.contains(id) && values_.at(id).shape.size() == 4;
    return operand(index,
                   is_image ? values_.at(id).shape : Shape{1, 1, 1, network_.buffers[id].size()});
  }

  Value number(Element element, int32_t value, int64_t rank = 1) {
    return writer_.constant(element, Shape::filled(rank, 1), {&value, 1});
  }

  Value word(int32_t value) { return number(Element::kI32, value, 4); }

  // Each multiplier is moved up to its type's top bit, with a shift of its own. No result changes.
  Value rescaled(const Value& x, int32_t from_zero, const Rescaling& rescaling, Element to,
                 int32_t to_zero) {
    const bool is_short = x.element == Element::kI48;
    std::vector<int32_t> multipliers;
    std::vector<int32_t> shifts;
    for (const int32_t multiplier : rescaling.multipliers) {
      const int spare =
          (is_short ? 15 : 31) - static_cast<int>(std::bit_width<uint32_t>(multiplier));
      const int up = std::min(spare, 62 - rescaling.shift);
      multipliers.push_back(up < 0 ? multiplier >> -up : multiplier << up);
      shifts.push_back(rescaling.shift + up);
    }
    const Shape each{std::ssize(multipliers)};
    return writer_.add(
        Op::TosaRESCALE,
        {x, writer_.constant(is_short ? Element::kI16 : Element::kI32, each, multipliers),
         writer_.constant(Element::kI8, each, shifts), number(x.element, from_zero),
         number(to, to_zero)},
        to, x.shape,
        {{"scale32", is_short ? 0 : 1},
         {"rounding_mode", kSingleRound},
         {"per_channel", each[0] > 1 ? 1 : 0}});
  }

  Value widened(const Value& x, const Codes& codes, int32_t factor = 1) {
    return rescaled(x, codes.zero_point, {{factor}, 0}, Element::kI32, 0);
  }

  Value finished(const Value& sums) {
    const Codes& to = result_codes();
    Value y = rescaled(sums, 0, numbers().rescaling, element_of(to), to.zero_point);
    if (numbers().low == to.lowest() && numbers().high == to.highest()) return y;
    return writer_.add(Op::TosaCLAMP, {y}, y.element, y.shape,
                       {{"min_val", tosa::Writer::packed(y.element, {&numbers().low, 1})},
                        {"max_val", tosa::Writer::packed(y.element, {&numbers().high, 1})},
                        {"nan_mode", kPropagateNans}});
  }

  Value binary(Op op, const Value& a, const Value& b, ir::Attributes attributes = {}) {
    return writer_.add(op, {a, b}, Element::kI32, broadcast_shapes(a.shape, b.shape),
                       std::move(attributes));
  }

  Value product(const Value& a, const Value& b, int shift) {
    return writer_.add(Op::TosaMUL, {a, b, number(Element::kI8, shift)}, Element::kI32,
                       broadcast_shapes(a.shape, b.shape));
  }

  Value sliced(const Value& x, const Dims& start, const Shape& shape) {
    if (shape == x.shape) return x;
    return writer_.add(Op::TosaSLICE, {x, writer_.shape(start), writer_.shape(shape)}, x.element,
                       shape);
  }

  Value transposed(const Value& x, const Dims& order) {
    return writer_.add(Op::TosaTRANSPOSE, {x}, x.element, permuted(x.shape, order),
                       {{"perms", list_of(order)}});
  }

  Value joined(std::vector<Value> parts) {
    while (parts.size() > 1) {
      std::vector<Value> longer;
      for (size_t first = 0; first < parts.size(); first += kLongestConcat) {
        const std::vector some(&parts[first],
                               &parts[first] + std::min(kLongestConcat, parts.size() - first));
        Shape shape = some[0].shape.slice(0, 3) + Shape{0};
        for (const Value& part : some) shape.back() += part.shape.back();
        longer.push_back(writer_.add(Op::TosaCONCAT, some, some[0].element, shape, {{"axis", 3}}));
      }
      parts = std::move(longer);
    }
    return parts[0];
  }

  // TOSA's windows must end exactly where the padded image does, so what none reads is cut off.
  std::pair<Value, ir::Attributes> windowed(const Window& window, int64_t channels) {
    Shape shape = Shape{1} + window.input + Shape{channels};
    const Value whole = operand(0, shape);
    ir::Ints pad;
    Dims strides = window.strides;
    for (int64_t axis = 0; axis < 2; ++axis) {
      const int64_t beyond =
          window.reach(axis, window.output[axis]) - window.before[axis] - window.input[axis];
      pad.insert(pad.end(), {window.before[axis], std::max<int64_t>(beyond, 0)});
      shape[axis + 1] += std::min<int64_t>(beyond, 0);
      if (window.output[axis] == 1) strides[axis] = 1;
    }
    return {sliced(whole, {0, 0, 0, 0}, shape), {{"pad", pad}, {"stride", list_of(strides)}}};
  }

  Value convolved(Op op, const Window& window, int64_t input_channels, const Shape& weights_shape,
                  std::span<const int32_t> weights, std::span<const int32_t> bias) {
    auto [x, attributes] = windowed(window, input_channels);
    const Element sums = codes(0).bits == 8 ? Element::kI32 : Element::kI48;
    attributes.set("dilation", list_of(window.dilations));
    attributes.set("acc_type", static_cast<int64_t>(sums));
    const Shape channels{std::ssize(bias)};
    return finished(writer_.add(op,
                                {x, writer_.constant(Element::kI8, weights_shape, weights),
                                 writer_.constant(sums, channels, bias),
                                 number(x.element, codes(0).zero_point), number(Element::kI8, 0)},
                                sums, Shape{1} + window.output + channels, attributes));
  }

  Value spell(const Input& input) {
    const Value& given = inputs_[input.port];
    if (input.planes == 1 || input.planes == given.shape.elements()) return given;
    const Shape sides = given.shape.from(2);
    const Shape planes =
        Shape{1, input.planes} + Shape::filled(2 - std::min<int64_t>(sides.size(), 2), 1) + sides;
    return transposed(reshaped(given, planes), axis_last(planes.size(), 1));
  }

  Value spell(const Output& output) {
    const Port& port = network_.outputs[output.port];
    const Value y = operand(0, port.shape.value_or(Shape{}));
    writer_.output(y, port.name);
    scales_.outputs.push_back({port.name, codes(0).dtype(), codes(0).scale, codes(0).zero_point});
    return y;
  }

  Value spell(const Convolution& layer) {
    const Dims& kernel = layer.window.kernel;
    const Tensor rows = Tensor::of({layer.channels, layer.depth()}, numbers().weights);
    if (layer.is_depthwise) {
      return convolved(Op::TosaDEPTHWISE_CONV2D, layer.window, layer.channels,
                       kernel + Shape{layer.channels, 1},
                       permuted(rows, {1, 0}).to_vector<int32_t>(), numbers().bias);
    }
    return convolved(Op::TosaCONV2D, layer.window, layer.input_channels,
                     Shape{layer.channels} + kernel + Shape{layer.input_channels},
                     rows.to_vector<int32_t>(), numbers().bias);
  }

  // AVG_POOL2D would round to its operand's scale, which is too coarse for a mean.
  Value spell(const Pool& pool) {
    const Dims& kernel = pool.window.kernel;
    if (!pool.takes_largest) {
      return convolved(
          Op::TosaDEPTHWISE_CONV2D, pool.window, pool.channels, kernel + Shape{pool.channels, 1},
          std::vector(kernel.elements() * pool.channels, 1), std::vector(pool.channels, 0));
    }
    auto [x, attributes] = windowed(pool.window, pool.channels);
    attributes.set("kernel", list_of(kernel));
    attributes.set("nan_mode", kPropagateNans);
    return writer_.add(Op::TosaMAX_POOL2D, {x}, x.element,
                       Shape{1} + pool.window.output + Shape{pool.channels}, attributes);
  }

  Value spell(const Arithmetic& arithmetic) {
    const Axis& along = arithmetic.along;
    const bool is_broadcast = arithmetic.is_broadcast();
    Value a = is_broadcast ? operand(0, as_image(along)) : operand(0);
    Shape second = is_broadcast ? Shape::filled(4, 1) : a.shape;
    if (is_broadcast) second[middle_axis(along)] = along.length;
    Value b = operand(1, second);
    // An NPU fuses all that follows into one operation, but only for operands of one width.
    const auto prepared = [&](const Value& x, size_t i) {
      const int32_t factor = arithmetic.multiplies ? 1 : numbers().factors[i];
      if (codes(i).bits < codes(1 - i).bits) {
        const int32_t part = arithmetic.multiplies ? 1 : kByteToHalf;
        const Value half = rescaled(x, codes(i).zero_point, {{part}, 0}, Element::kI16, 0);
        return arithmetic.multiplies ? half : widened(half, {}, factor / part);
      }
      return arithmetic.multiplies && codes(i).bits == 16 ? x : widened(x, codes(i), factor);
    };
    a = prepared(a, 0);
    b = prepared(b, 1);
    if (arithmetic.multiplies) return finished(product(a, b, 0));
    if (arithmetic.negated == 0) std::swap(a, b);
    return finished(binary(arithmetic.negated ? Op::TosaSUB : Op::TosaADD, a, b));
  }

  Value looked_up(const Value& x, std::span<const int32_t> table) {
    return writer_.add(Op::TosaTABLE, {x, writer_.constant(x.element, {std::ssize(table)}, table)},
                       x.element == Element::kI8 ? Element::kI8 : Element::kI32, x.shape);
  }

  Value spell(const Table& /*table*/) {
    const std::vector<int32_t>& table = numbers().table;
    if (codes(0).bits == 16) return finished(looked_up(operand(0), table));
    if (result_codes().bits == 8) return looked_up(operand(0), table);
    // No table leads from 8 to 16 bits, so the codes become every other node of a 16-bit one.
    std::vector<int32_t> nodes;
    for (size_t i = 0; i <= 2 * table.size(); ++i) {
      const auto entry = [&](size_t half) { return table[std::min(half / 2, table.size() - 1)]; };
      nodes.push_back((entry(i) + entry(i + 1)) / 2);
    }
    return finished(looked_up(rescaled(operand(0), 0, {{256}, 0}, Element::kI16, 0), nodes));
  }

  // NPUs do not divide, so the sum is shifted to lie from 1 to 2, where Newton's method inverts it.
  Value spell(const Softmax& softmax) {
    const int64_t rows = network_.buffers[layer().output].size() / softmax.length;
    const Shape by_row{1, 1, rows, 1};
    const Value x = operand(0, {1, 1, rows, softmax.length});
    const Value peaks = writer_.add(Op::TosaREDUCE_MAX, {x}, x.element, by_row,
                                    {{"axis", 3}, {"nan_mode", kPropagateNans}});
    const Value wide = widened(x, codes(0));
    const Value below = binary(Op::TosaSUB, wide, widened(peaks, codes(0)));
    const Value steps = rescaled(below, 0, numbers().to_table, Element::kI32, 0);
    const Value places = binary(Op::TosaADD, steps, word(INT16_MAX));
    Value powers = looked_up(rescaled(places, 0, {{1}, 0}, Element::kI16, 0), numbers().table);
    if (numbers().table_shift > 0)
      powers = binary(Op::TosaARITHMETIC_RIGHT_SHIFT, powers, word(numbers().table_shift));
    const Value sums =
        writer_.add(Op::TosaREDUCE_SUM, {powers}, Element::kI32, by_row, {{"axis", 3}});
    const Value zeros = writer_.add(Op::TosaCLZ, {sums}, Element::kI32, by_row);
    const Value up = binary(Op::TosaSUB, zeros, word(1));
    const Value divisor = binary(Op::TosaLOGICAL_LEFT_SHIFT, sums, up);
    const auto less_multiple = [&](int32_t whole, const Value& factor) {
      const Value multiple = product(divisor, factor, kReciprocalBits);
      return binary(Op::TosaSUB, word(whole), multiple);
    };
    Value inverse = less_multiple(kReciprocalStart, word(kReciprocalSlope));
    for (int step = 0; step < kReciprocalSteps; ++step) {
      const Value miss = less_multiple(1 << kReciprocalBits, inverse);
      inverse = binary(Op::TosaADD, inverse, product(inverse, miss, kReciprocalBits));
    }
    return finished(
        product(binary(Op::TosaLOGICAL_LEFT_SHIFT, powers, up), inverse, kReciprocalBits));
  }

  Value spell(const Transpose& transpose) {
    return transposed(operand(0, transpose.shape), transpose.order);
  }

  Value spell(const Slice& slice) {
    // Not every NPU reverses the innermost axis.
    const auto [outer, length, inner] = slice.along;
    const int64_t axis = slice.is_reversed ? 2 : middle_axis(slice.along);
    Shape shape = slice.is_reversed ? Shape{1, outer, length, inner} : as_image(slice.along);
    const Value x = operand(0, shape);
    Dims start{0, 0, 0, 0};
    start[axis] = slice.start + (round_ * slice.advance);
    shape[axis] = slice.count;
    const Value y = sliced(x, start, shape);
    return slice.is_reversed ? writer_.add(Op::TosaREVERSE, {y}, y.element, shape, {{"axis", axis}})
                             : y;
  }

  Value spell(const Concat& concat) {
    std::vector<Value> parts;
    for (size_t i = 0; i < layer().inputs.size(); ++i) {
      const int64_t size = network_.buffers[layer().inputs[i]].size();
      parts.push_back(operand(i, {1, 1, concat.outer, size / concat.outer}));
    }
    return joined(parts);
  }

  Value spell(const Stack& /*stack*/) {
    std::vector<Value>& rows = stacks_[index_];
    rows.push_back(operand(0, {1, 1, 1, network_.buffers[layer().inputs[0]].size()}));
    const bool is_last = round_ + 1 == network_.rounds[layer().loop.value_or(0)];
    return is_last ? joined(rows) : Value{};
  }

  Value spell(const Assign& /*assign*/) { return operand(0); }

  const Plan& plan_;
  const Network& network_;
  std::span<const std::string> names_;
  tosa::Writer writer_;
  tosa::Scales scales_;
  std::vector<Value> inputs_;
  /// What each buffer holds at this point.
  std::map<BufferId, Value> values_;
  /// By layer: the rows so far.
  std::map<size_t, std::vector<Value>> stacks_;
  size_t index_ = 0;
  int64_t round_ = 0;
};

}  // namespace

TosaGraph spell_in_tosa(const Plan& plan, std::span<const std::string> names) {
  return TosaSpeller(plan, names).run();
}

ir::Module as_module(const Plan& plan, std::span<const std::string> names) {
  const TosaGraph graph = spell_in_tosa(plan, names);
  return tosa::with_real_values(tosa::parse(graph.bytes), graph.scales, plan.network.inputs);
}

}  // namespace narrowcast::targets
