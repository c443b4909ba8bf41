#include "quantize/quantizer.h"

#include <bit>

#include "ops/product.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "ops/rotation.h"
#include "quantize/weight_layout.h"
#include "rewrite/dead_code.h"
#include "rewrite/index_arithmetic.h"
#include "rewrite/rewriter.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::quantize {
namespace {

// Applies one recipe to one node.
class NodeQuantizer {
 public:
  NodeQuantizer(Rewriter& rw, const Module& declared, Fitter& fitter, ConstantPool& constants,
                const Assignment& assignment)
      : rw_(rw),
        declared_(declared),
        fitter_(fitter),
        constants_(constants),
        recipe_(assignment.recipe),
        weights_(assignment.weights) {}

  // As a Rewriter's rule.
  bool rewrite(Node& node) {
    const ops::Role role = ops::definition(node.op).role;
    if (role == ops::Role::kShape) return false;
    if (!recipe_.is_quantized()) {
      set_float_types(node, role);
      return false;
    }
    const Node original = node;
    set_float_types(node, role);
    // OpenVINO would give the integer product of a vector a second axis.
    const bool is_vector = node.op == Op::MatMul && recipe_.activations == kUint8Rows &&
                           declared_.rank(original.inputs[0]) == 1;
    if (is_vector) node.inputs[0] = rw_.add(Op::Unsqueeze, {node.inputs[0], rw_.ints({0})});
    if (recipe_.activations.is_quantized()) quantize_activations(original, role, node);
    if (recipe_.weights.is_quantized()) quantize_weights(original, node);
    const std::vector<float>& bias = fitter_.centring_bias(original, recipe_);
    if (!recipe_.output.is_quantized() && bias.empty() && !is_vector) return false;
    const ValueId result = std::exchange(node.outputs[0], rw_.module().add({}));
    ValueId value = node.outputs[0];
    rw_.emit(std::move(node));
    if (!bias.empty()) value = rw_.add(Op::Add, {value, by_channel(bias, channel_rank(original))});
    if (is_vector) value = rw_.add(Op::Squeeze, {value, rw_.ints({0})});
    if (recipe_.output.is_quantized())
      value = fake_quantized(value, recipe_.output,
                             fitter_.map_of(result, recipe_.output, recipe_.transforms.clipping));
    rw_.define(result, value);
    return true;
  }

 private:
  bool is_weights(ValueId value) const { return std::ranges::count(weights_, value) > 0; }

  // Gives each float operand the type in which the node computes.
  void set_float_types(Node& node, ops::Role role) {
    // Rows are read from a narrow table before they are widened.
    const Encoding& own = role == ops::Role::kMovement && recipe_.weights.is_half()
                              ? recipe_.weights
                              : recipe_.output;
    if (ops::canonical(node.op) == Op::Cast) {
      if (own.is_half()) node.attributes.set("to", ir::number_of(own.dtype));
      return;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      const DType declared = declared_.dtype(input);
      if (!is_float(declared)) continue;
      if (own.is_half() && !is_position(node, i)) {
        input = as_half(input, own.dtype);
      } else if (recipe_.weights.is_half() && is_weights(input)) {
        input = rw_.as(as_half(input, recipe_.weights.dtype), declared);
      } else if (recipe_.is_quantized() && !is_position(node, i)) {
        input = rw_.as(input, DType::kF32);  // Which is what codes stand for, in every engine.
      } else {
        input = rw_.as(input, declared);
      }
    }
  }

  ValueId as_half(ValueId value, DType dtype) {
    const ir::Value& wide = declared_.values[value];
    if (!wide.constant || wide.type.dtype == dtype) return rw_.as(value, dtype);
    return constants_.add(rw_, fitter_.store().half(wide.constant, dtype), wide.name);
  }

  void quantize_activations(const Node& original, ops::Role role, Node& node) {
    const Encoding& encoding = recipe_.activations;
    const bool is_product = role == ops::Role::kProduct;
    // A product's later operands, such as a bias, are not multiplied.
    const size_t count = std::min(node.inputs.size(), !is_product                ? SIZE_MAX
                                                      : node.op == Op::Attention ? 3
                                                                                 : 2);
    for (size_t i = 0; i < count; ++i) {
      const ValueId operand = original.inputs[i];
      if (!is_float(declared_.dtype(operand)) || declared_.constant(operand) ||
          is_position(node, i)) {
        continue;
      }
      ValueId& input = node.inputs[i];
      const bool is_first_factor = is_product && i == 0;
      if (encoding.per == Granularity::kRow) {
        // Over a long sequence most of attention's weights would round to zero. A kernel can round
        // them in short runs, and a file cannot.
        if (i == 0 && fitter_.is(original, analysis::AttentionProduct::kValues)) continue;
        if (i == 0) select_positions(original, node);
        input = rounded_by_rows(original, i, input);
        continue;
      }
      if (is_first_factor) input = transformed(original, input, channel_rank(original));
      Quantization map;
      if (!encoding.dynamic) {
        map = is_first_factor ? fitter_.input_map(original, recipe_)
                              : fitter_.map_of(operand, encoding, recipe_.transforms.clipping);
      }
      input = fake_quantized(input, encoding, map);
    }
  }

  // The rank of a convolution's operands, whose channels come second. Two where they come last.
  int64_t channel_rank(const Node& product) const {
    const bool is_conv = product.op == Op::Conv || product.op == Op::ConvTranspose;
    return is_conv ? declared_.rank(product.inputs[1]).value_or(2) : 2;
  }

  ValueId by_channel(const std::vector<float>& values, int64_t rank) {
    return rw_.constant(along_axis(Tensor::of({std::ssize(values)}, values), 1, rank));
  }

  ValueId transformed(const Node& product, ValueId x, int64_t rank) {
    const InputTransform& transform = fitter_.transform(product, recipe_);
    if (transform.divisors.empty()) return x;
    const auto identity = std::bit_cast<int64_t>(&transform);
    return rw_.once({static_cast<int64_t>(Op::Mul), x, identity}, [&] {
      std::vector<float> factors = transform.divisors;
      for (float& factor : factors) factor = 1 / factor;
      if (!transform.offsets.empty())
        x = rw_.add(Op::Sub, {x, by_channel(transform.offsets, rank)});
      x = rw_.add(Op::Mul, {x, by_channel(factors, rank)});
      if (transform.rotation > 1)
        x = ops::add_rotate(rw_, x, std::ssize(factors), transform.rotation);
      return ValueIds{x};
    })[0];
  }

  // A convolution of single positions gets just those that it reads, so no other is rounded. It is
  // then a plain matrix product, as OpenVINO takes it to be whatever its padding and strides.
  void select_positions(const Node& original, Node& conv) {
    const Tensor* filters =
        original.op == Op::Conv ? declared_.constant(original.inputs[1]) : nullptr;
    if (!filters || filters->shape().from(2).elements() > 1) return;
    const auto list = [&](const Dims& dims) { return rw_.ints({dims.begin(), dims.end()}); };
    const int64_t count = filters->rank() - 2;
    ValueId& x = conv.inputs[0];
    if (ops::has_padding(conv)) {
      const Dims pads = conv.attributes.dims("pads", {});
      x = rw_.add(Op::Pad,
                  {x, list(Dims{0, 0} + pads.slice(0, count) + Dims{0, 0} + pads.from(count))});
    }
    if (const Dims strides = conv.attributes.dims("strides", {}); strides.elements() > 1) {
      x = rw_.add(Op::Slice, {x, list(Dims::filled(count, 0)), list(Dims::filled(count, INT64_MAX)),
                              list(Dims::range(2, count + 2)), list(strides)});
    }
    conv.attributes.erase("pads");
    conv.attributes.erase("strides");
  }

  // A row holds one token or one position, so that no other can change its codes. It lies along the
  // axis that is summed over, but for attention's values.
  ValueId rounded_by_rows(const Node& product, size_t operand, ValueId x) {
    Dims order;
    if (const int64_t rank = channel_rank(product); rank > 2) order = axis_last(rank, 1);
    if (operand == 1 && fitter_.is(product, analysis::AttentionProduct::kScores)) {
      const int64_t rank = declared_.rank(product.inputs[1]).value_or(2);
      order = axis_last(rank, rank - 2);
    }
    x = transposed(x, order);
    if (operand == 0) x = transformed(product, x, 2);
    return transposed(fake_quantized(x, recipe_.activations, {}), inverse_permutation(order));
  }

  ValueId transposed(ValueId x, const Dims& order) {
    if (order.empty()) return x;
    const ir::Ints perm(order.begin(), order.end());
    ir::Ints key{static_cast<int64_t>(Op::Transpose), x};
    key.insert(key.end(), perm.begin(), perm.end());
    return rw_.once(key,
                    [&] { return ValueIds{rw_.add(Op::Transpose, {x}, {{"perm", perm}})}; })[0];
  }

  bool has_map(const Node& dequantize, const Encoding& encoding, Quantization map) const {
    const auto is = [&](size_t operand, double value) {
      const Tensor* constant = rw_.module().constant(dequantize.input(operand));
      return constant && constant->size() == 1 && scalar_of<double>(*constant) == value;
    };
    return ops::encoding_of(dequantize) == encoding && is(1, map.scale) && is(2, map.zero_point);
  }

  // Readers of one value share its codes. Each has its own Dequantize, which an engine fuses into
  // it.
  ValueId fake_quantized(ValueId x, const Encoding& encoding, Quantization map) {
    if (const Node* before = rw_.producer(x, Op::Dequantize);
        before && !encoding.dynamic && has_map(*before, encoding, map)) {
      return x;
    }
    ir::Ints key = ops::fields_of(encoding);
    key.insert(key.begin(), {static_cast<int64_t>(Op::Quantize), x,
                             std::bit_cast<int32_t>(map.scale), map.zero_point});
    const ValueIds parts = rw_.once(key, [&] {
      ops::Codes made;
      if (!encoding.dynamic) {
        made.scale = rw_.scalar(map.scale, rw_.module().dtype(x));
        made.zero_point = rw_.scalar(map.zero_point, encoding.dtype);
      }
      made = ops::add_quantize(rw_, x, encoding, made.scale, made.zero_point);
      return ValueIds{made.codes, made.scale, made.zero_point};
    });
    return ops::add_dequantize(rw_, {parts[0], parts[1], parts[2]}, encoding);
  }

  void quantize_weights(const Node& original, Node& node) {
    for (const WeightOperand& operand : weight_operands(declared_, original)) {
      if (!is_weights(original.inputs[operand.index])) continue;
      node.inputs[operand.index] = dequantized_weights(
          original,
          recipe_.multiplies_narrow() ? operand : fitter_.shared().as_stored(original, operand));
      const bool is_static_gemm =
          !recipe_.activations.dynamic && bias_by_channel(declared_, original);
      if (recipe_.activations.is_integer() && (node.op == Op::Conv || is_static_gemm))
        set_bias(original, operand, node);
    }
  }

  ValueId dequantized_weights(const Node& node, const WeightOperand& operand) {
    const Encoding& encoding = recipe_.weights;
    const ir::Value& wide = declared_.values[node.inputs[operand.index]];
    const int64_t rank = wide.constant.rank();
    const auto& [codes, scales] = fitter_.weights(node, operand, recipe_);
    const int32_t middle = Codec(encoding).zero_point();
    const ValueId zero_point = middle == 0 ? kAbsent : rw_.scalar(middle, encoding.dtype);
    if (encoding.per != Granularity::kBlock) {
      return ops::add_dequantize(
          rw_,
          {constants_.add(rw_, from_rows(codes, wide.constant, operand.axis), wide.name),
           rw_.constant(along_axis(scales, operand.axis, rank)), zero_point},
          encoding);
    }
    // Blocks run along the rows of [channels, depth], which is then given the weights' own shape.
    ValueId values =
        ops::add_dequantize(rw_,
                            {constants_.add(rw_, codes, wide.name),
                             constants_.add(rw_, scales, wide.name + "_scales"), zero_point},
                            encoding, 1);
    const Dims moved = axis_first(rank, operand.axis);
    const Shape shape = permuted(wide.constant.shape(), moved);
    if (rank > 2) values = rw_.add(Op::Reshape, {values, rw_.ints({shape.begin(), shape.end()})});
    if (operand.axis == 0) return values;
    const Dims order = inverse_permutation(moved);
    return rw_.add(Op::Transpose, {values}, {{"perm", ir::Ints(order.begin(), order.end())}});
  }

  // With static scales the bias is added to the integer sums, so it is int32 in their units.
  void set_bias(const Node& conv, const WeightOperand& weights, Node& node) {
    if (conv.input(2) != kAbsent && !declared_.constant(conv.inputs[2])) return;
    const std::vector<float>& bias = fitter_.bias(conv, recipe_);
    if (bias.empty()) return;
    const Shape shape{std::ssize(bias)};
    const std::string name = declared_.values[conv.inputs[1]].name + "_bias";
    node.inputs.resize(3);
    if (recipe_.activations.dynamic || recipe_.weights.per != Granularity::kChannel) {
      node.inputs[2] = rw_.constant(Tensor::of(shape, bias), name);
      return;
    }
    const float input_scale = fitter_.input_map(conv, recipe_).scale;
    std::vector<float> units = fitter_.weights(conv, weights, recipe_).scales.to_vector<float>();
    std::vector<double> counts(units.size());
    for (size_t i = 0; i < units.size(); ++i) {
      units[i] *= input_scale;
      counts[i] = std::nearbyint(bias[i] / double{units[i]});
    }
    node.inputs[2] =
        ops::add_dequantize(rw_,
                            {rw_.constant(Tensor::of(shape, counts).contiguous(DType::kI32), name),
                             rw_.constant(Tensor::of(shape, units))},
                            per_channel(DType::kI32, 32));
  }

  Rewriter& rw_;
  const Module& declared_;
  Fitter& fitter_;
  ConstantPool& constants_;
  const Recipe& recipe_;
  const ValueIds& weights_;
};

}  // namespace

Module Quantizer::apply(Module module, const Assignments& assignments) {
  ConstantPool constants;
  const Assignment wide;
  Rewriter::apply(
      module,
      [&](Rewriter& rw, Node& node) {
        const auto found = assignments.find(analysis::key_of(node));
        const Assignment& assignment = found == assignments.end() ? wide : found->second;
        return NodeQuantizer(rw, module_, fitter_, constants, assignment).rewrite(node);
      },
      [&](Rewriter& rw, ValueId value, ValueId, bool) {
        return rw.as(value, module_.dtype(value));
      });
  eliminate_dead_code(module);
  return module;
}

}  // namespace narrowcast::quantize
