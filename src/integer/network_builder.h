#pragma once

#include "integer/network.h"

namespace narrowcast::integer {

/// One of the model's tensors, as a way to read a buffer.
struct View {
  BufferId buffer = 0;
  Shape shape;
  /// Its axes from outermost to innermost in memory.
  Dims order;
  /// Whether nothing else reads the buffer, so that the layer which writes it may be changed.
  bool is_exclusive = true;

  Axis along(int64_t axis) const;
  /// Where a tensor of shape `small` varies when it is broadcast to this one. Nothing unless those
  /// axes are neighbours in memory.
  std::optional<Axis> along_broadcast(const Shape& small) const;
};

/// Appends layers to a network. It moves data only where no view will do, and fuses what it can.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(Network& network) : network_(network) {}

  /// What the layers that are added from now on are made for. `result` covers their ranges.
  void work_on(std::string origin, ir::ValueId result);
  void enter_loop(int64_t rounds);
  void leave_loop() { loop_.reset(); }
  /// Records that `view` is the model's `value`.
  void name(const View& view, ir::ValueId value);

  View add(Operation operation, const std::vector<View>& operands, const Shape& shape,
           const Dims& order);
  /// Adds a layer that writes a buffer which exists already.
  void add_into(Operation operation, const View& operand, const View& target);
  View constant(const Tensor& tensor, const Dims& order);

  View arranged(const View& x, const Dims& order);
  View with_innermost(const View& x, int64_t axis);
  View reshaped(const View& x, const Shape& shape);
  View sliced(const View& x, int64_t axis, Slice slice);
  /// Each element `times` over.
  View repeated(const View& x, int64_t axis, int64_t times);
  View joined(std::vector<View> parts, int64_t axis, const Dims& order);

  /// `x` is [1, channels, ...] with one or two more axes, and `weights` are as ONNX has them.
  View convolved(const View& x, const Window& window, const Tensor& weights,
                 std::vector<double> bias, ir::ValueId product);
  /// A ConvTranspose without groups or dilations, given the window that it transposes.
  View deconvolved(const View& x, const Window& window, const Tensor& weights,
                   const std::vector<double>& bias);
  /// `weights` are [inputs, outputs].
  View multiplied(const View& x, const Tensor& weights, ir::ValueId product);
  View pooled(const View& x, const Window& window, bool takes_largest);
  /// Keeps the axes, with a size of one.
  View reduced(const View& x, const Dims& axes, bool takes_largest, double gain);
  View combined(View first, View second, Arithmetic arithmetic);

  /// Makes the layer that writes `x` clamp it, if it can.
  bool try_to_clamp(const View& x, double low, double high);
  /// Makes it give x * gain + shift, with one or an entry for each innermost channel, if it can.
  bool try_to_scale(const View& x, std::span<const double> gain, std::span<const double> shift);
  /// A copy of `x` whose layer can do that.
  View made_scalable(const View& x, int64_t channels);

 private:
  Layer* sole_writer(const View& x);
  /// `x` with the axes along which `small`, of the same rank, varies as neighbours in memory.
  View with_neighbours(const View& x, const Shape& small);
  View channels_last(const View& image);

  Network& network_;
  std::string origin_;
  ir::ValueId result_ = ir::kAbsent;
  std::optional<size_t> loop_;
};

}  // namespace narrowcast::integer
