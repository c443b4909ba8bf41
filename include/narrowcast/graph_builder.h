#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "narrowcast/model.h"

namespace narrowcast {

/// How a range from min to max is spread over 256 codes.
enum class MinMaxMode : uint8_t {
  /// A value and the minimum are rounded apart, so zero has a code of its own.
  kMinFirst,
  /// Their difference is rounded, so the minimum is the lowest code exactly.
  kMinCombined,
};

/// From "MIN_FIRST" or "MIN_COMBINED".
MinMaxMode parse_min_max_mode(std::string_view name);

/// Makes a Model node by node. Each call checks its operands and infers its results' types. One
/// that fails leaves the builder usable. Copies of a builder add to the same graph.
class GraphBuilder {
  struct State;

 public:
  /// An input, a constant or a node's result. A default one is an operand that is left out.
  class Value {
   public:
    Value();

    explicit operator bool() const { return state_ != nullptr; }
    DType dtype() const;
    /// Absent where even the rank is known only when the model runs.
    std::optional<Shape> shape() const;

   private:
    friend struct State;

    std::shared_ptr<const State> state_;
    int32_t id_ = -1;
  };

  /// A number, a text, a list of either, a tensor or an element type.
  struct Attribute {
    using Variant = std::variant<int64_t, float, std::string, std::vector<int64_t>,
                                 std::vector<float>, std::vector<std::string>, Tensor>;

    Attribute(std::floating_point auto number) : value(static_cast<float>(number)) {}
    Attribute(std::integral auto number) : value(static_cast<int64_t>(number)) {}
    Attribute(DType dtype) : value(static_cast<int64_t>(dtype)) {}
    Attribute(const char* text) : value(text) {}
    Attribute(std::string text) : value(std::move(text)) {}
    Attribute(Tensor tensor) : value(std::move(tensor)) {}
    template <class T>
    Attribute(const std::vector<T>& list) {
      using Number = std::conditional_t<std::integral<T>, int64_t, float>;
      using Element = std::conditional_t<std::is_arithmetic_v<T>, Number, std::string>;
      value = std::vector<Element>(list.begin(), list.end());
    }
    template <class T>
    Attribute(std::initializer_list<T> list) : Attribute(std::vector<T>(list)) {}

    Variant value;
  };
  using Attributes = std::map<std::string, Attribute>;

  explicit GraphBuilder(std::string name = "main");

  /// Such as `input({"x", DType::kF32, Shape{kDynamic, 784}, {"batch"}})`.
  Value input(const Port& port);
  void output(const std::string& name, const Value& value);

  /// The elements are copied.
  Value constant(const Tensor& tensor, std::string name = {});
  Value scalar(double number, DType dtype = DType::kF32);
  /// An int64 vector, as operators take sizes and axes.
  Value ints(const std::vector<int64_t>& numbers);

  /// The first result of an operator of ONNX's default domain, in the form that the newest opset
  /// gives it, or of one of narrowcast's own. A node without a `name` gets one such as "Conv_3".
  Value op(std::string_view type, const std::vector<Value>& operands,
           const Attributes& attributes = {}, std::string name = {});
  /// The first `count` results.
  std::vector<Value> op(size_t count, std::string_view type, const std::vector<Value>& operands,
                        const Attributes& attributes = {}, std::string name = {});

  /// oneDNN's reduction over `axes`, which stay with size one. `algorithm` is "sum", "mul", "mean",
  /// "max", "min", or with `p` and `eps` one of the four "norm_lp_" names. The result is float32,
  /// or float64 for integers. Fast mode fuses the elementwise nodes that follow into its kernel.
  Value reduction(const Value& x, const Dims& axes, std::string_view algorithm = "sum",
                  double p = 1, double eps = 0);
  /// A float as a float type, int32, int8 or uint8: to the nearest, ties to even, and clamped.
  Value round_to(const Value& x, DType dtype);
  /// The tensor of `shape` that `stored` holds in one of oneDNN's layouts, such as "aBx16b".
  Value from_layout(const Value& stored, std::string_view tag, const Shape& shape);
  /// The array that holds `x` in that layout.
  Value to_layout(const Value& x, std::string_view tag);

  struct LstmOptions {
    /// [4 * size], or [7 * size] with peepholes for the input, forget and output gates.
    Value bias;
    /// [sequences, size].
    Value h0;
    Value c0;
    bool reverse = false;
    /// Of the gates, the candidate and the cell: "sigmoid", "tanh", "relu" or "identity".
    std::vector<std::string> activations{"sigmoid", "tanh", "tanh"};
    /// "step" runs all sequences together, and "sequence" one at a time, with the same results.
    std::string schedule = "step";
    /// Whether a 16-bit input gives float32 results.
    bool fp32_output = false;
  };
  /// Each is [rows, size].
  struct LstmStates {
    Value hidden;
    Value cell;
  };
  /// Paddle's fusion_lstm. `x` is [rows, width]: sequences of `lengths`, end to end. The weights
  /// are [width, 4 * size] and [size, 4 * size], for the candidate, input, forget and output gates.
  LstmStates packed_lstm(const Value& x, const Value& lengths, const Value& weight_x,
                         const Value& weight_h, const LstmOptions& options);

  // TensorFlow's min/max 8-bit operators, bit for bit. They are made of ONNX's operators.

  /// Each end is one float32.
  struct Range {
    Value min;
    Value max;
  };
  /// Codes, and the values that the lowest and the highest code of their type stand for.
  struct Quantized {
    Value codes;
    Range range;
  };

  /// From float32 to uint8 or int8, over `range` widened to hold zero. An end that is left out is
  /// that of `x` itself.
  Quantized quantize_v2(const Value& x, const Range& range = {},
                        MinMaxMode mode = MinMaxMode::kMinFirst, DType dtype = DType::kU8);
  /// uint8 rows times a uint8 matrix, as int32 codes.
  Quantized quantized_matmul(const Quantized& a, const Quantized& b);
  /// The range that int32 codes make use of. Its minimum is at most zero.
  Range requantization_range(const Quantized& x);
  /// From int32 codes to uint8 codes over `range`.
  Quantized requantize(const Quantized& x, const Range& range);
  /// From uint8 or int8 codes to float32.
  Value dequantize(const Quantized& x, MinMaxMode mode = MinMaxMode::kMinFirst);
  /// Raises uint8 codes to the code of zero.
  Quantized quantized_relu(const Quantized& x);

  /// The outputs so far and what they depend on. The builder can go on afterwards.
  Model build() const;

 private:
  class MinMaxCall;

  std::shared_ptr<State> state_;
};

}  // namespace narrowcast
