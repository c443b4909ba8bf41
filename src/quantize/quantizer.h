#pragma once

#include "quantize/fitter.h"

namespace narrowcast::quantize {

/// Applies recipes to a calibrated module. It remembers what it has fitted, so trying many plans
/// rounds each weight once for each recipe.
class Quantizer {
 public:
  /// The module and its calibration must outlive it.
  Quantizer(const ir::Module& module, const analysis::Calibration& calibration,
            ProductInputsSource inputs, ThreadPool& pool)
      : module_(module), fitter_(module, calibration, std::move(inputs), pool) {}

  /// `module` with Casts for 16-bit floats, and Quantize and Dequantize for the other encodings.
  /// Its values keep their ids. It is the calibrated one, but may compute some of its constants.
  ir::Module apply(ir::Module module, const Assignments& assignments);

 private:
  const ir::Module& module_;
  Fitter fitter_;
};

}  // namespace narrowcast::quantize
