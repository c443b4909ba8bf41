#pragma once

#include <optional>

#include "formats/encoding.h"
#include "rewrite/rewriter.h"

namespace narrowcast::passes {

/// The operands of a Dequantize that are all constants.
struct QuantizedWeights {
  Tensor codes;
  /// These broadcast to the codes, or have one entry for each block along `axis`.
  Tensor scales;
  /// Absent for zero.
  Tensor zero_points;
  Encoding encoding;
  int64_t axis = 0;

  bool has_blocks() const { return encoding.per == Granularity::kBlock; }
  /// With their axes in `order`.
  QuantizedWeights transposed(const Dims& order) const;
};

/// Absent unless `value` is the result of a Dequantize of constants.
std::optional<QuantizedWeights> find_quantized_weights(const Rewriter& rw, ValueId value);

/// Adds a Dequantize of `weights`, whose codes get `name`.
ValueId add_quantized_weights(Rewriter& rw, const QuantizedWeights& weights,
                              const std::string& name = {});

/// `matrix` with zeros after its rows and its columns, up to `shape`: it fills a short last block.
Tensor zero_padded(const Tensor& matrix, const Shape& shape);

/// For a Gather of rows from a table of codes: the same result from a Gather of the codes, so that
/// only those rows are dequantised. It adds only ONNX's operators. kAbsent for any other node.
ValueId gather_before_dequantizing(Rewriter& rw, const Node& node);

}  // namespace narrowcast::passes
