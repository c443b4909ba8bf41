#pragma once

#include "formats/quantization.h"
#include "planner/quantize_weights.h"
#include "planner/target.h"
#include "rewrite/rewriter.h"

namespace narrowcast::planner {

/// The operands of `node` that hold weights, each with the axis of its output channels.
std::vector<std::pair<size_t, int64_t>> weight_operands(const Module& module, const Node& node);

/// Writes nodes in int8, in the forms that other runtimes fuse and compute correctly.
class Int8Writer {
 public:
  Int8Writer(const Module& module, const analysis::Calibration& calibration)
      : module_(module), calibration_(calibration) {}

  /// Call before writing each new copy of the module.
  void start() { constants_.clear(); }

  /// As a Rewriter's rule.
  bool write(Rewriter& rw, Node& node, Choice choice);

  /// `value`, quantised in its calibrated range and dequantised again.
  ValueId in_static_range(Rewriter& rw, ValueId value) const;

 private:
  struct Request {
    ValueId weights;
    int64_t axis;
    WeightCodes format;
    /// For a convolution with a bias, whose scales depend on these too.
    ValueId bias = kAbsent;
    ValueId input = kAbsent;

    auto operator<=>(const Request&) const = default;
  };
  struct Stored {
    ValueId codes;
    Tensor scales;
  };

  Quantization static_map(ValueId value) const;
  Stored store(Rewriter& rw, const Request& request);
  ValueId widened(Rewriter& rw, const Request& request);
  void write_table(Rewriter& rw, const Node& node);
  void write_matmul(Rewriter& rw, const Node& node, WeightCodes format);
  void write_conv(Rewriter& rw, Node& node, WeightCodes format, bool per_call);

  const Module& module_;
  const analysis::Calibration& calibration_;
  std::map<Request, QuantizedWeights> quantized_;  // Kept from one copy to the next.
  std::map<Request, ValueId> constants_;
};

}  // namespace narrowcast::planner
