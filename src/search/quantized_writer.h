#pragma once

#include "search/fitter.h"

namespace narrowcast::search {

/// The operands of `node` that hold weights, each with the axis of its output channels.
std::vector<std::pair<size_t, int64_t>> weight_operands(const Module& module, const Node& node);

/// Writes nodes in their forms, spelled so that other runtimes fuse them and compute them
/// correctly.
class QuantizedWriter {
 public:
  QuantizedWriter(Rewriter& rw, Fitter& fitter, WeightStore& store)
      : rw_(rw), fitter_(fitter), store_(store) {}

  /// As a Rewriter's rule.
  bool write(Node& node, const Form& form);

  /// `value`, quantised to uint8 and dequantised again.
  ValueId through_codes(ValueId value, Quantization map);

 private:
  /// Operand `index` of `node` as codes in its own shape, and a vector of scales.
  std::pair<ValueId, Tensor> stored(const Node& node, size_t index, int64_t axis, const Form& form);
  ValueId widened(const Node& node, size_t index, int64_t axis, const Form& form);
  ValueId widened_blocks(const Node& node, size_t index, int64_t axis, const Form& form);
  ValueId smoothed_input(const Node& node, const Form& form);
  ValueIds quantized_per_call(ValueId value);
  ValueId through_fp8(ValueId value);
  ValueId dequantized(ValueId codes, const Tensor& scales, int64_t axis);

  void write_table(const Node& node, const Form& form);
  void write_integer_matmul(const Node& node, const Form& form);
  void write_integer_conv(Node& node, const Form& form);

  Rewriter& rw_;
  Fitter& fitter_;
  WeightStore& store_;
};

}  // namespace narrowcast::search
