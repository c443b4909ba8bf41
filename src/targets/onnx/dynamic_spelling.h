#pragma once

#include "ops/quantize.h"
#include "rewrite/rewriter.h"

// ONNX's own dynamic quantisation covers a whole tensor. These spell finer scales with its plain
// operators, and src/passes/lift_scales.cc reads them back. Each takes a Dequantize.
namespace narrowcast::targets {

/// The values of rows, for any reader.
ValueId spell_rows(Rewriter& rw, const Node& dequantize);

/// The codes of uint8 rows, with their zero point, for a product that is scaled afterwards.
ops::Codes spell_row_codes(Rewriter& rw, const Node& dequantize);

/// The values of images of `rank` axes.
ValueId spell_images(Rewriter& rw, const Node& dequantize, int64_t rank);

}  // namespace narrowcast::targets
