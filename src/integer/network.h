#pragma once

#include <cmath>
#include <functional>
#include <variant>

#include "ir/module.h"
#include "tensor/window.h"

// A model as the few kinds of layer that run in integers alone. Its numbers are still real ones:
// plan.h rounds them.
namespace narrowcast::integer {

/// An index into Network::buffers.
using BufferId = size_t;

/// A dense array. Each layer reads it in a shape of its own.
struct Buffer {
  /// Its shape in the model, and those axes from outermost to innermost in memory.
  Shape shape;
  Dims order;
  /// The model's value whose range covers it. Absent if it only holds what was moved there.
  ir::ValueId ranged_like = ir::kAbsent;
  /// The model's values that were fused into it. It holds the last.
  ir::ValueIds values;
  /// In memory order. Empty unless it is a constant.
  std::vector<double> constant;

  int64_t size() const { return shape.elements(); }
};

/// An array as three axes, of which a layer works along the middle one.
struct Axis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

/// Reads one of the model's inputs. With several planes it makes them the innermost axis.
struct Input {
  size_t port = 0;
  int64_t planes = 1;
};

/// Gives its operand to the caller, and writes no buffer.
struct Output {
  size_t port = 0;
};

/// On one image with its channels last. A dense layer is a 1x1 one with a pixel for each row.
struct Convolution {
  Window window;
  int64_t input_channels = 0;
  int64_t channels = 0;
  bool is_depthwise = false;
  /// [channels, height, width, input channels], or [channels, height, width] if it is depthwise.
  std::vector<double> weights;
  std::vector<double> bias;
  /// The result of the model's node that has the same input channels, if there is one.
  ir::ValueId product = ir::kAbsent;

  int64_t depth() const { return std::ssize(weights) / channels; }
  /// Whether each pixel of the result comes from the same pixel alone.
  bool is_pointwise() const {
    return window.kernel.elements() == 1 && window.strides.elements() == 1 &&
           window.input == window.output;
  }
};

/// The largest element of each window, or its sum times `gain`.
struct Pool {
  Window window;
  int64_t channels = 0;
  bool takes_largest = false;
  double gain = 1;
};

/// A sum or a product of two operands. The second has `along.length` elements, and is broadcast.
struct Arithmetic {
  Axis along;
  bool multiplies = false;
  /// Which term of a sum is subtracted.
  std::optional<size_t> negated;

  bool is_broadcast() const { return along.outer * along.inner > 1; }
};

/// Any function of one element.
struct Table {
  std::function<std::vector<double>(const std::vector<double>&)> function;
};

struct Softmax {
  /// Of a row, which is innermost.
  int64_t length = 0;
};

struct Transpose {
  static constexpr int64_t kMostAxes = 4;

  Shape shape;
  Dims order;
};

struct Slice {
  Axis along;
  int64_t start = 0;
  int64_t count = 0;
  /// Whether it takes them from the last to the first.
  bool is_reversed = false;
  /// How far `start` moves in each round of a loop.
  int64_t advance = 0;
};

/// Each of `outer` rows of the result has that row of each operand in turn.
struct Concat {
  int64_t outer = 1;
};

/// In a loop: each round writes its operand after the last one's.
struct Stack {};

/// Overwrites a loop's state.
struct Assign {};

using Operation = std::variant<Input, Output, Convolution, Pool, Arithmetic, Table, Softmax,
                               Transpose, Slice, Concat, Stack, Assign>;

struct Layer {
  Operation operation;
  std::vector<BufferId> inputs;
  /// For an Output, its operand.
  BufferId output = 0;
  /// The node of the user's model, as messages name it.
  std::string origin;
  /// An index into Network::rounds. The layers of a loop are neighbours.
  std::optional<size_t> loop;
  /// The result is clamped to these.
  double low = -INFINITY;
  double high = INFINITY;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  /// Null unless it is a convolution or a pool.
  const Window* window() const;
  /// Whether its result has only its operands' codes, and so must have their scale.
  bool moves() const;
};

struct Network {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;
  /// In running order, with the inputs first and the outputs last.
  std::vector<Layer> layers;
  /// How often each loop runs.
  std::vector<int64_t> rounds;

  /// One past the last layer of the loop that `layer` is in, or else the next layer.
  size_t end_of_loop(size_t layer) const;
  BufferId buffer_of_input(size_t port) const;
  BufferId buffer_of_output(size_t port) const;
  int64_t multiply_adds(const Layer& layer) const;
  int64_t multiply_adds() const;
};

/// Drops the layers that no output needs.
void remove_dead_layers(Network& network);

}  // namespace narrowcast::integer
